//! From a model's switches to the configurations of its operators, and from those to the operators.

use rayon::prelude::*;

use crate::api::attention::{Attention, AttentionConfig, AttentionKernels, Order};
use crate::api::decode_attention::{self, DecodeAttention};
use crate::api::embedding::{self, Embedding};
use crate::api::linear::{self, Linear, Residual};
use crate::api::moe::{self, Moe};
use crate::api::rope::{self, Rope};
use crate::api::{Context, DType, Error, HostWeights, Op, Operator, Plan, Result};
use crate::{Architecture, Layer, Projection, Weights};

/// For calls of up to `tokens` tokens, in a cache of some size.
#[derive(Clone)]
pub(crate) struct Configs {
    pub architecture: Architecture,
    pub dtype: DType,
    pub tokens: usize,
    embedding: embedding::Config,
    pub layers: Vec<LayerConfigs>,
    /// For one token.
    pub head: linear::Config,
}

#[derive(Clone)]
pub(crate) struct LayerConfigs {
    pub qkv: Vec<linear::Config>,
    rope: rope::Config,
    attention: AttentionConfig,
    decode_attention: decode_attention::Config,
    pub o: linear::Config,
    pub ffn: moe::Config,
}

/// Layers of equal configurations share their kernels and scratch memory.
pub(crate) struct Operators {
    pub embedding: Embedding,
    pub layers: Vec<LayerOperators>,
}

pub(crate) struct LayerOperators {
    pub qkv: Vec<Linear>,
    pub rope: Rope,
    pub attention: Attention,
    pub decode_attention: DecodeAttention,
    pub o: Linear,
    pub ffn: Moe,
}

/// A model is a chain, so it may round its weights.
fn linear_config(dtype: DType, tokens: usize, w: &HostWeights) -> linear::Config {
    let mut config = linear::Config::new(dtype, tokens, w.rows(), w.cols());
    (config.format, config.rounds_weights) = (w.format(), true);
    config
}

impl Configs {
    pub fn new(weights: &Weights, dtype: DType, tokens: usize, positions: usize) -> Result<Self> {
        let architecture = &weights.architecture;
        if weights.layers.is_empty() {
            return Err(Error::invalid("a model needs one layer or more"));
        }
        // The MoE layer can scale only its routed experts, and no family has both.
        if architecture.residual_scale != 1.0 && weights.layers.iter().any(|layer| layer.ffn.shared.is_some())
        {
            return Err(Error::invalid("a scale on the residual is not implemented beside a shared expert"));
        }
        let mut embedding = embedding::Config::new(dtype, architecture.vocabulary, architecture.d);
        (embedding.format, embedding.scale) = (weights.embedding.format(), architecture.embedding_scale);

        let mut head = linear_config(dtype, 1, weights.head());
        (head.norm, head.scale, head.has_f32_output) =
            (Some(architecture.epsilon), architecture.logit_scale, true);

        let of_layer = |layer| LayerConfigs::new(architecture, layer, dtype, [tokens, positions]);
        let layers = weights.layers.iter().map(of_layer).collect();
        Ok(Self { architecture: architecture.clone(), dtype, tokens, embedding, layers, head })
    }

    /// The plan of all distinct operators. Rendering their kernels takes a while, so all cores share it.
    pub fn inspect(&self, context: &Context) -> Result<Plan> {
        let mut jobs = Vec::new();
        inspect_distinct::<embedding::EmbeddingKernels>([&self.embedding], &mut jobs);
        let linears = self.layers.iter().flat_map(|layer| layer.qkv.iter().chain([&layer.o]));
        inspect_distinct::<linear::LinearKernels>(linears.chain([&self.head]), &mut jobs);
        inspect_distinct::<rope::RopeKernels>(self.layers.iter().map(|layer| &layer.rope), &mut jobs);
        let attentions = self.layers.iter().map(|layer| &layer.attention);
        inspect_distinct::<AttentionKernels>(attentions, &mut jobs);
        let steps = self.layers.iter().map(|layer| &layer.decode_attention);
        inspect_distinct::<decode_attention::DecodeAttentionKernels>(steps, &mut jobs);
        inspect_distinct::<moe::MoeKernels>(self.layers.iter().map(|layer| &layer.ffn), &mut jobs);
        let plans: Vec<_> =
            jobs.par_iter().with_max_len(1).map(|inspect| inspect(context)).collect::<Result<_>>()?;
        Ok(plans.into_iter().reduce(Plan::and).expect("there is an embedding"))
    }
}

type Inspection<'a> = Box<dyn Fn(&Context) -> Result<Plan> + Sync + 'a>;

fn inspect_distinct<'a, O: Operator>(
    configs: impl IntoIterator<Item = &'a O::Config>,
    jobs: &mut Vec<Inspection<'a>>,
) {
    let mut seen = Vec::new();
    for config in configs {
        if !seen.contains(&config) {
            seen.push(config);
            jobs.push(Box::new(move |context| Op::<O>::inspect(context, config)));
        }
    }
}

impl LayerConfigs {
    fn new(
        architecture: &Architecture,
        layer: &Layer,
        dtype: DType,
        [tokens, positions]: [usize; 2],
    ) -> Self {
        let (&Architecture { heads, key_heads, epsilon, .. }, head_size) =
            (architecture, architecture.head_size());
        let projecting = |projection: &Projection| {
            let mut config = linear_config(dtype, tokens, &projection.w);
            config.has_bias = projection.bias.is_some();
            config
        };

        let mut qkv: Vec<_> = layer.qkv.iter().map(projecting).collect();
        qkv.iter_mut().for_each(|config| config.norm = Some(epsilon));

        let mut rope = rope::Config::new(dtype, [tokens, heads, head_size], [positions, key_heads], 1.0);
        rope.frequencies.clone_from(&architecture.frequencies);
        (rope.pairs, rope.magnitude, rope.clip) =
            (architecture.pairs, architecture.magnitude, architecture.clip);
        rope.norm = architecture.qk_norm.map(|over| (over, epsilon));

        let mut attention =
            AttentionConfig::new(dtype, [1, heads, tokens, head_size], [key_heads, positions]);
        (attention.order, attention.causal, attention.window) = (Order::Tokens, true, layer.window);
        (attention.scale, attention.has_sinks) = (architecture.score_scale, layer.sinks.is_some());

        let mut decode_attention = decode_attention::Config::new(rope.clone());
        (decode_attention.scale, decode_attention.window) = (attention.scale, attention.window);
        (decode_attention.has_sinks, decode_attention.rope.max_tokens) = (attention.has_sinks, 1);

        let mut o = projecting(&layer.o);
        (o.residual, o.has_f32_output, o.scale) = (Residual::Given, true, architecture.residual_scale);

        let mut ffn = layer.ffn.clone();
        (ffn.dtype, ffn.max_tokens, ffn.pre_norm) = (dtype, tokens, Some(epsilon));
        ffn.routed_scale *= architecture.residual_scale;
        ffn.fit_router(&layer.ffn_parameters);
        Self { qkv, rope, attention, decode_attention, o, ffn }
    }
}

impl Operators {
    pub fn new(context: &Context, configs: &Configs) -> Result<Self> {
        let of_layer = |layer: &LayerConfigs| {
            Ok(LayerOperators {
                qkv: layer.qkv.iter().map(|config| Linear::new(context, config)).collect::<Result<_>>()?,
                rope: Rope::new(context, &layer.rope)?,
                attention: Attention::new(context, &layer.attention)?,
                decode_attention: DecodeAttention::new(context, &layer.decode_attention)?,
                o: Linear::new(context, &layer.o)?,
                ffn: Moe::new(context, &layer.ffn)?,
            })
        };
        let layers = configs.layers.iter().map(of_layer).collect::<Result<_>>()?;
        Ok(Self { embedding: Embedding::new(context, &configs.embedding)?, layers })
    }
}
