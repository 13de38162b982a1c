//! The decoder: the calls that take some tokens through the model, from top to bottom.
//!
//! Every family is this one. What differs is in [`Architecture`](crate::Architecture), and in which tensors a layer has.
//! For one token, a layer is seven dispatches: the norm with q, k and v; RoPE with the cache's write and attention; the
//! sum of attention's splits; o with the residual; the norm with the router; gate and up; and down with the residual.

use crate::api::attention::AttentionTensors;
use crate::api::linear::Linear;
use crate::api::{
    AnyTensor, Context, DType, Result, Sequence, Tensor, WeightTensor, decode_attention, embedding, linear,
    moe, rope,
};
use crate::operators::{Configs, Operators};
use crate::{Projection, Weights};

/// What the model keeps of the tokens so far.
pub(crate) struct Cache {
    /// Each layer's keys and values, `[positions, G, d]`.
    pub layers: Vec<[Tensor; 2]>,
    /// `[1]`: the positions in use, with those of the tokens at hand. It is on the GPU, so one step's calls serve the next.
    pub length: Tensor,
}

/// The operators for up to some number of tokens, and what they hand to each other. Each tensor has a row a token.
pub(crate) struct Decoder {
    operators: Operators,
    /// The residual stream between layers, and within one. Both are f32.
    stream: Tensor,
    midstream: Tensor,
    qkv: Tensor,
    queries: Tensor,
    attended: Tensor,
    /// Each layer's chosen experts.
    pub experts: Vec<Tensor>,
    /// For one token, each layer's values where those have a product of their own. wgpu puts no barrier before a
    /// buffer's first use in a pass, so that product then runs beside the one for q and k.
    lone_values: Vec<Tensor>,
}

impl Decoder {
    pub fn new(context: &Context, configs: &Configs) -> Result<Self> {
        let (Configs { dtype, tokens, .. }, d) = (configs, configs.architecture.d);
        let widths @ [q, _, v] = configs.architecture.qkv_widths();
        let rows = |dtype, cols| context.zeros(dtype, &[*tokens, cols]);
        Ok(Self {
            operators: Operators::new(context, configs)?,
            stream: rows(DType::F32, d)?,
            midstream: rows(DType::F32, d)?,
            qkv: rows(*dtype, widths.iter().sum())?,
            queries: rows(*dtype, q)?,
            attended: rows(*dtype, q)?,
            experts: configs
                .layers
                .iter()
                .map(|layer| rows(DType::I32, layer.ffn.top_k))
                .collect::<Result<_>>()?,
            lone_values: configs
                .layers
                .iter()
                .map(|_| context.zeros(*dtype, &[1, v]))
                .collect::<Result<_>>()?,
        })
    }

    /// Like [`stream`](Self::stream), between the last layer's attention and its feed-forward block.
    pub fn midstream(&self, tokens: usize) -> Result<Tensor> {
        self.midstream.view_rows(0..tokens)
    }

    /// The residual stream of the last `tokens` tokens that went through.
    pub fn stream(&self, tokens: usize) -> Result<Tensor> {
        self.stream.view_rows(0..tokens)
    }

    /// Hands `emit` the calls for `ids`, a layer at a time, so that the GPU can start on the first.
    /// With them the cache has `length` positions. The calls for one token serve every length.
    pub fn forward(
        &self,
        weights: &Weights<WeightTensor>,
        cache: &Cache,
        ids: &Tensor,
        length: usize,
        mut emit: impl FnMut(Sequence) -> Result<()>,
    ) -> Result<()> {
        let (architecture, tokens) = (&weights.architecture, ids.rows());
        let (heads, key_heads, head_size) =
            (architecture.heads, architecture.key_heads, architecture.head_size());
        let rows = |tensor: &Tensor| tensor.view_rows(0..tokens);
        let (stream, midstream, qkv) = (&rows(&self.stream)?, &rows(&self.midstream)?, &rows(&self.qkv)?);
        let (queries, attended) = (&rows(&self.queries)?, &rows(&self.attended)?);
        let qk = &qkv.view_cols(0..(heads + key_heads) * head_size)?;
        let v = &qkv.view_cols(qk.cols()..qkv.cols())?;
        // Attention takes a batch, here of one sequence.
        let by_heads = |tensor: &Tensor| tensor.view_as(&[1, tokens, heads, head_size]);
        let in_use = |cached: &Tensor| {
            cached.view_rows(0..length * key_heads)?.view_as(&[1, length, key_heads, head_size])
        };

        let mut calls = Sequence::new();
        calls.add(
            &self.operators.embedding,
            &embedding::Tensors { ids, table: &weights.embedding, y: stream },
        )?;

        for (index, (layer, operators)) in weights.layers.iter().zip(&self.operators.layers).enumerate() {
            // qkv = RMSNorm(stream) · [Wq, Wk, Wv]ᵀ + bias.
            let (mut first_col, mut v) = (0, v);
            for (projection, linear) in layer.qkv.iter().zip(&operators.qkv) {
                let mut y = &qkv.view_cols(first_col..first_col + linear.config().n)?;
                if tokens == 1 && first_col == qk.cols() {
                    (y, v) = (&self.lone_values[index], &self.lone_values[index]);
                }
                calls.add(
                    linear,
                    &linear::Tensors { norm: Some(layer.norm.storage()), ..projection.of(stream, y) },
                )?;
                first_col += y.cols();
            }

            // The queries and keys are normed and rotated, and the keys and values join the cache. Each token then attends
            // to itself and to those before it, or to those within the layer's window.
            let ([keys, values], lengths) = (&cache.layers[index], &cache.length);
            let [norm, sinks] =
                [&layer.qk_norm, &layer.sinks].map(|vector| vector.as_ref().map(AnyTensor::storage));
            if tokens == 1 {
                let tensors =
                    decode_attention::Tensors { qk, v, norm, lengths, keys, values, sinks, o: attended };
                calls.add(&operators.decode_attention, &tensors)?;
            } else {
                let q = &queries.view_as(&[tokens, heads, head_size])?;
                calls.add(&operators.rope, &rope::Tensors { qk, v, norm, lengths, q, keys, values })?;
                let (q, k, v, o) =
                    (&by_heads(queries)?, &in_use(keys)?, &in_use(values)?, &by_heads(attended)?);
                let tensors = AttentionTensors { q, k, v, lengths: None, mask: None, sinks, o, lse: None };
                calls.add(&operators.attention, &tensors)?;
            }

            // midstream = stream + attended · Woᵀ + bias.
            calls.add(
                &operators.o,
                &linear::Tensors { residual: Some(stream), ..layer.o.of(attended, midstream) },
            )?;

            // stream = midstream + the chosen experts' results for RMSNorm(midstream).
            let (parameters, indices) = (&layer.ffn_parameters, &rows(&self.experts[index])?);
            calls.add(
                &operators.ffn,
                &moe::Tensors { x: midstream, parameters, y: stream, indices, weights: None },
            )?;

            emit(std::mem::take(&mut calls))?;
        }
        Ok(())
    }
}

/// logits = RMSNorm(stream) · Wheadᵀ, for the rows of the stream whose logits are wanted.
pub(crate) fn head(
    linear: &Linear,
    weights: &Weights<WeightTensor>,
    stream: &Tensor,
    logits: &Tensor,
) -> Result<Sequence> {
    let (norm, w) = (Some(weights.norm.storage()), weights.head());
    linear
        .prepare(&linear::Tensors { x: stream, norm, w, bias: None, residual: None, y: logits })
        .map(Sequence::from)
}

impl Projection<WeightTensor> {
    fn of<'a>(&'a self, x: &'a Tensor, y: &'a Tensor) -> linear::Tensors<'a> {
        let bias = self.bias.as_ref().map(AnyTensor::storage);
        linear::Tensors { x, norm: None, w: &self.w, bias, residual: None, y }
    }
}
