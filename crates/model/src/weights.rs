//! What a model is: its switches, and its weights on the host or on the GPU.

use crate::api::rope::{self, NormOver, Pairs};
use crate::api::{DType, Error, HostTensor, HostWeights, Result, moe};

/// The sizes and switches that all layers share. The families differ in these, and in which tensors they have.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Architecture {
    /// The tokens V.
    pub vocabulary: usize,
    /// The width D of the residual stream.
    pub d: usize,
    /// H, the query heads.
    pub heads: usize,
    /// G, the key and value heads.
    pub key_heads: usize,
    /// The positions that the model was trained for.
    pub max_positions: usize,
    /// Of every RMSNorm.
    pub epsilon: f32,
    /// RoPE's angle of each pair at position 1, after any scaling. A head has twice as many elements.
    pub frequencies: Vec<f64>,
    /// Which elements rotate together.
    pub pairs: Pairs,
    /// YaRN's factor on the rotated queries and keys.
    pub magnitude: f32,
    /// What an RMSNorm of the queries and keys covers, if there is one.
    pub qk_norm: Option<NormOver>,
    /// A bound on the size of queries, keys and values.
    pub clip: Option<f32>,
    /// The factor of q·k, if it is not 1/√d.
    pub score_scale: Option<f32>,
    /// A factor on the embedding.
    pub embedding_scale: f32,
    /// A factor on what attention and the feed-forward block add to the stream.
    pub residual_scale: f32,
    /// A factor on the logits.
    pub logit_scale: f32,
}

impl Architecture {
    /// Llama's, with every switch off, from the sizes `[V, D]` and `[H, G, d]`.
    pub fn new([vocabulary, d]: [usize; 2], [heads, key_heads, head_size]: [usize; 3]) -> Self {
        Self {
            vocabulary,
            d,
            heads,
            key_heads,
            max_positions: 2048,
            epsilon: 1e-6,
            frequencies: rope::frequencies(head_size, 10000.0),
            pairs: Pairs::Halves,
            magnitude: 1.0,
            qk_norm: None,
            clip: None,
            score_scale: None,
            embedding_scale: 1.0,
            residual_scale: 1.0,
            logit_scale: 1.0,
        }
    }

    /// d, the elements of a head.
    pub fn head_size(&self) -> usize {
        2 * self.frequencies.len()
    }

    /// The widths of a token's queries, keys and values.
    pub fn qkv_widths(&self) -> [usize; 3] {
        [self.heads, self.key_heads, self.key_heads].map(|heads| heads * self.head_size())
    }
}

/// The weights of a linear layer.
#[derive(Clone, Debug)]
pub struct Projection<T = HostWeights> {
    /// `[N, K]`.
    pub w: T,
    /// `[N]`.
    pub bias: Option<T>,
}

impl Projection {
    /// Joins those neighbours among q, k and v that have one format, so that each run is one product.
    pub fn join(projections: &[Self]) -> Result<Vec<Self>> {
        let kind = |one: &Self| (one.w.format(), one.w.dtype(), one.bias.is_some());
        let joined = |run: &[Self]| {
            let matrices: Vec<_> = run.iter().map(|one| one.w.clone()).collect();
            let biases: Option<Vec<_>> = run.iter().map(|one| one.bias.clone()).collect();
            Ok(Self {
                w: HostWeights::concat(&matrices)?,
                bias: biases.map(|all| vector(&all, 1.0)).transpose()?,
            })
        };
        projections.chunk_by(|one, other| kind(one) == kind(other)).map(joined).collect()
    }
}

/// The elements of `parts` in one vector of f32, times `factor`.
pub(crate) fn vector(parts: &[HostWeights], factor: f32) -> Result<HostWeights> {
    let mut values = Vec::new();
    for part in parts {
        values.extend(part.decode(DType::F32)?.to_f32().into_iter().map(|value| value * factor));
    }
    HostTensor::from_f32(DType::F32, &[values.len()], &values).map(HostWeights::from)
}

/// One layer: attention, and then a feed-forward block. Each starts with RMSNorm and adds to the residual stream.
#[derive(Clone, Debug)]
pub struct Layer<T = HostWeights> {
    /// The norm before attention, `[D]`.
    pub norm: T,
    /// The rows of q, k and v in this order, in as few products as [`Projection::join`] leaves.
    pub qkv: Vec<Projection<T>>,
    /// With [`Architecture::qk_norm`], a weight for each element of q and k: `[(H + G)·d]`.
    pub qk_norm: Option<T>,
    /// The positions that a token sees, its own included, if it does not see all earlier ones.
    pub window: Option<usize>,
    /// Attention's sinks, `[H]`.
    pub sinks: Option<T>,
    /// The projection after attention.
    pub o: Projection<T>,
    /// The feed-forward block's sizes and rule. A dense block is one expert, which every token chooses. The model sets
    /// the type, the tokens, the norm and the residual's scale.
    pub ffn: moe::Config,
    /// Its parameters, [`Norm`](moe::Parameter::Norm) included.
    pub ffn_parameters: moe::Parameters<T>,
}

/// A whole model. Those that [`Weights::read`] gives stay in their files until they are uploaded.
#[derive(Clone, Debug)]
pub struct Weights<T = HostWeights> {
    /// The switches.
    pub architecture: Architecture,
    /// `[V, D]`.
    pub embedding: T,
    /// One or more.
    pub layers: Vec<Layer<T>>,
    /// The last norm, `[D]`.
    pub norm: T,
    /// `[V, D]`, unless it is the embedding.
    pub head: Option<T>,
}

impl<T> Weights<T> {
    /// The matrix that gives the logits.
    pub fn head(&self) -> &T {
        self.head.as_ref().unwrap_or(&self.embedding)
    }
}

impl Weights {
    /// Refuses ids that the embedding has no row for.
    pub fn check_ids(&self, ids: &[u32]) -> Result<()> {
        check_ids(ids, self.architecture.vocabulary)
    }
}

pub(crate) fn check_ids(ids: &[u32], vocabulary: usize) -> Result<()> {
    ids.iter().position(|&id| id as usize >= vocabulary).map_or(Ok(()), |at| {
        let problem =
            format!("entry {at} is {}, but the model's vocabulary has {vocabulary} tokens", ids[at]);
        Err(Error::tensor("ids", problem))
    })
}
