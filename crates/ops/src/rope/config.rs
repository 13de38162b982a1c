//! What RoPE is planned for, and the tensors of its calls.

use serde::{Deserialize, Serialize};
use wgsparse_gpu::{DType, Error, Named, Result, Tensor, TensorSpec, tensors};

use crate::attention::AttentionConfig;
use crate::parts::norm::check_epsilon;

/// Which elements of a head rotate together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Pairs {
    /// Element i and element i + d/2, as in transformers.
    #[default]
    Halves,
    /// Element 2i and element 2i + 1, as in GGUF files of Llama.
    Neighbours,
}

/// What one RMSNorm of `qk` covers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NormOver {
    /// Each head, as in Qwen3.
    Heads,
    /// All query heads, and all key heads, as in OLMoE.
    Projections,
}

/// The type, shapes and options of a [`Rope`](super::Rope).
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Config {
    /// The type of every tensor but `norm` and `lengths`.
    pub dtype: DType,
    /// The most tokens T of a call.
    pub max_tokens: usize,
    /// The most positions N of the cache.
    pub max_keys: usize,
    /// H, the query heads.
    pub heads: usize,
    /// G, the key and value heads.
    pub key_heads: usize,
    /// Each pair's angle at position 1, in radians. The head size d is twice their number: a multiple of 8 up to 256.
    pub frequencies: Vec<f64>,
    /// Which elements the pairs are.
    pub pairs: Pairs,
    /// A factor on the rotated queries and keys, such as YaRN's.
    pub magnitude: f32,
    /// What a first RMSNorm covers, and its epsilon.
    pub norm: Option<(NormOver, f32)>,
    /// A bound on the size of queries, keys and values, after the norm and before the rotation.
    pub clip: Option<f32>,
}

impl Config {
    /// The rotation alone, with the frequencies `base`^(−2i/d), from the sizes `[T, H, d]` of `q` and `[N, G]` of the cache.
    pub fn new(
        dtype: DType,
        [max_tokens, heads, head_size]: [usize; 3],
        [max_keys, key_heads]: [usize; 2],
        base: f64,
    ) -> Self {
        let (frequencies, pairs) = (frequencies(head_size, base), Pairs::Halves);
        Self {
            dtype,
            max_tokens,
            max_keys,
            heads,
            key_heads,
            frequencies,
            pairs,
            magnitude: 1.0,
            norm: None,
            clip: None,
        }
    }

    /// d.
    pub fn head_size(&self) -> usize {
        2 * self.frequencies.len()
    }

    /// Attention of the same sizes, which has the same limits.
    pub(crate) fn attention(&self) -> AttentionConfig {
        AttentionConfig::new(
            self.dtype,
            [1, self.heads, self.max_tokens, self.head_size()],
            [self.key_heads, self.max_keys],
        )
    }

    pub(crate) fn qk_spec(&self, tokens: usize) -> TensorSpec {
        TensorSpec::input(self.dtype, &[tokens, (self.heads + self.key_heads) * self.head_size()])
    }

    pub(crate) fn v_spec(&self, tokens: usize) -> TensorSpec {
        TensorSpec::input(self.dtype, &[tokens, self.key_heads * self.head_size()])
    }

    pub(crate) fn norm_spec(&self) -> Option<TensorSpec> {
        self.norm.map(|_| TensorSpec::input(DType::F32, &self.qk_spec(1).shape[1..]))
    }

    pub(crate) fn cache_spec(&self, positions: usize) -> TensorSpec {
        TensorSpec::in_out(self.dtype, &[positions, self.key_heads, self.head_size()])
    }

    /// A call's N, if the plan allows it.
    pub(crate) fn positions_of(&self, given: &Named) -> Result<usize> {
        match given.dims(Tensors::NAMES.keys, "[N, G, d]")? {
            [positions, _, _] if positions <= self.max_keys => Ok(positions),
            [positions, ..] => {
                let problem =
                    format!("has {positions} positions, but the plan allows at most {}", self.max_keys);
                Err(Error::tensor(Tensors::NAMES.keys, problem))
            }
        }
    }

    pub(crate) fn validate(&self) -> Result<()> {
        let Self { heads, key_heads, magnitude, .. } = *self;
        self.attention().validate()?;
        if heads.min(key_heads) == 0 {
            return Err(Error::invalid("RoPE needs one query head and one key head, or more"));
        }
        if !(magnitude.is_finite() && self.frequencies.iter().all(|frequency| frequency.is_finite())) {
            return Err(Error::invalid("RoPE's frequencies and magnitude must be finite"));
        }
        if let Some(clip) = self.clip.filter(|clip| !(clip.is_finite() && *clip > 0.0)) {
            return Err(Error::invalid(format!("the clip must be above zero and finite, not {clip}")));
        }
        self.norm.map_or(Ok(()), |(_, epsilon)| check_epsilon(epsilon))
    }
}

/// RoPE's frequencies without any scaling: `base`^(−2i/d) for each pair i of a head.
pub fn frequencies(head_size: usize, base: f64) -> Vec<f64> {
    (0..head_size / 2).map(|pair| base.powf(-2.0 * pair as f64 / head_size as f64)).collect()
}

tensors! {
    /// The tensors of one call.
    pub struct Tensors<'a>(config: &Config, tokens: usize, positions: usize) {
        /// Each token's query heads and then its key heads, `[T, (H + G)·d]`.
        pub qk: &'a Tensor = config.qk_spec(tokens),
        /// Its value heads, `[T, G·d]`. Both may be [columns](Tensor::view_cols) of one projection's result.
        pub v: &'a Tensor = config.v_spec(tokens),
        /// A weight for each column of `qk`, in f32, with [`Config::norm`] and only then.
        pub norm: Option<&'a Tensor> = config.norm_spec(),
        /// `[1]`, in i32: the positions L that the cache has with these tokens, as attention takes it. Token t stands at
        /// position L − T + t. L is clamped to N, and a token before position 0 is not stored.
        pub lengths: &'a Tensor = TensorSpec::input(DType::I32, &[1]),
        /// Output: the queries, `[T, H, d]`.
        pub q: &'a Tensor = TensorSpec::output(config.dtype, &[tokens, config.heads, config.head_size()]),
        /// The cache of keys, `[N, G, d]`. The call writes its tokens' positions, and leaves the others.
        pub keys: &'a Tensor = config.cache_spec(positions),
        /// The cache of values, likewise.
        pub values: &'a Tensor = keys.clone(),
    }
}
