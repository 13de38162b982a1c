//! What an attention is planned for, and the tensors of its calls.

use serde::{Deserialize, Serialize};
use wgsparse_gpu::{DType, Error, Named, Result, Tensor, TensorFault, TensorSpec, tensors};

use crate::blocksparse::Layout;
use crate::parts::sparsity::checked_count;

const HEAD_SIZE_STEP: usize = 8;
const LARGEST_HEAD_SIZE: usize = 256;
/// Kernels add three such lengths in 31 bits.
pub(super) const LONGEST: usize = 1 << 29;

/// What an [`Attention`](super::Attention) is planned for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct AttentionConfig {
    /// The type of every tensor but `lse` and `lengths`.
    pub dtype: DType,
    /// Z, the sequences.
    pub batch: usize,
    /// H, the query heads.
    pub heads: usize,
    /// G, the key and value heads. It divides H, and head h reads the keys of head ⌊h·G/H⌋.
    pub key_heads: usize,
    /// The most query rows M of a call. With a `layout`, every call has this many.
    pub max_queries: usize,
    /// The most keys N of a call. With a `layout`, every call has this many.
    pub max_keys: usize,
    /// d, a multiple of 8 up to 256.
    pub head_size: usize,
    /// The factor of q·k; 1/√d without one.
    pub scale: Option<f32>,
    /// Whether the keys after a row's position are hidden.
    pub causal: bool,
    /// W, at least 1: a row at position p does not see the keys up to p − W.
    pub window: Option<usize>,
    /// The blocks that are not hidden, `[H or 1, ⌈M/block⌉, ⌈N/block⌉]`.
    pub layout: Option<Layout>,
    /// Whether to plan `Attention::record_backward` too.
    pub backward: bool,
}

impl AttentionConfig {
    /// Attention without a mask, from the shape `[Z, H, M, d]` of `q` and the `[G, N]` of `k` and `v`.
    pub fn new(
        dtype: DType,
        [batch, heads, max_queries, head_size]: [usize; 4],
        [key_heads, max_keys]: [usize; 2],
    ) -> Self {
        Self {
            dtype,
            batch,
            heads,
            key_heads,
            max_queries,
            max_keys,
            head_size,
            scale: None,
            causal: false,
            window: None,
            layout: None,
            backward: false,
        }
    }

    /// `q`, `k`, `v`, `lengths`, `o` and `lse`, for a call with these many query rows and keys.
    pub fn tensors(&self, queries: usize, keys: usize) -> Vec<TensorSpec> {
        AttentionTensors::specs(self, queries, keys)
    }

    /// The tensors of the backward call, or none without `backward`: the forward ones, `do`, `dq`, `dk` and `dv`.
    pub fn gradients(&self, queries: usize, keys: usize) -> Vec<TensorSpec> {
        if self.backward { AttentionGradients::specs(&self.tensors(queries, keys)) } else { Vec::new() }
    }

    /// Refuses a configuration that no device could run.
    pub fn validate(&self) -> Result<()> {
        let Self { batch, heads, key_heads, max_queries, max_keys, head_size, .. } = *self;
        if !(1..=LARGEST_HEAD_SIZE).contains(&head_size) || head_size % HEAD_SIZE_STEP != 0 {
            return Err(Error::invalid(format!(
                "the head size d must be a multiple of {HEAD_SIZE_STEP} from {HEAD_SIZE_STEP} to \
                 {LARGEST_HEAD_SIZE}, not {head_size}"
            )));
        }
        if !heads.is_multiple_of(key_heads) {
            return Err(Error::invalid(format!(
                "the key heads G must divide the query heads H, but G is {key_heads} and H is {heads}"
            )));
        }
        if max_queries.max(max_keys) > LONGEST {
            return Err(Error::invalid(format!(
                "a sequence may have up to {LONGEST} queries and keys, not {max_queries} and {max_keys}"
            )));
        }
        checked_count("query rows", &[batch, heads, max_queries])?;
        checked_count("keys", &[batch, key_heads, max_keys])?;
        if self.window == Some(0) {
            return Err(Error::invalid("the window must be at least 1, the row's own position, not 0"));
        }
        if let Some(scale) = self.scale.filter(|scale| !scale.is_finite()) {
            return Err(Error::invalid(format!("the scale must be finite, not {scale}")));
        }
        self.layout.iter().try_for_each(|layout| self.check_layout(layout))
    }

    fn check_layout(&self, layout: &Layout) -> Result<()> {
        let Self { heads, max_queries, max_keys, .. } = *self;
        let (shape, block) = (layout.shape(), layout.block());
        let [rows, cols] = [max_queries, max_keys].map(|length| length.div_ceil(block));
        if [[1, rows, cols], [heads, rows, cols]].contains(&shape) {
            return Ok(());
        }
        let heads = if heads == 1 { "1".into() } else { format!("{heads} or 1") };
        let problem = format!(
            "has the shape {shape:?}, but {max_queries} queries and {max_keys} keys in blocks of {block} need \
             [{heads}, {rows}, {cols}]"
        );
        Err(Error::tensor("layout", problem))
    }

    /// A call's M and N, if the plan allows them.
    pub(super) fn sizes_of(&self, given: &Named) -> Result<[usize; 2]> {
        let length = |name, form, what, planned: usize| {
            let [_, _, length, _] = given.dims(name, form)?;
            let (fault, allowed) = match self.layout {
                Some(_) if length != planned => (TensorFault::Other, "a plan with a layout takes exactly"),
                None if length > planned => {
                    (TensorFault::TooManyRows { planned, found: length }, "the plan allows at most")
                }
                _ => return Ok(length),
            };
            Err(fault.described(name, format!("has {length} {what}, but {allowed} {planned}")))
        };
        Ok([
            length(AttentionTensors::NAMES.q, "[Z, H, M, d]", "query rows", self.max_queries)?,
            length(AttentionTensors::NAMES.k, "[Z, G, N, d]", "keys", self.max_keys)?,
        ])
    }

    /// The factor of q·k that is in effect.
    #[doc(hidden)]
    pub fn score_scale(&self) -> f64 {
        self.scale.map_or((self.head_size as f64).sqrt().recip(), f64::from)
    }

    /// The query heads that share a key head.
    #[doc(hidden)]
    pub fn sharing(&self) -> usize {
        self.heads.checked_div(self.key_heads).unwrap_or(0)
    }
}

tensors! {
    /// The tensors of `Attention::record`.
    pub struct AttentionTensors<'a>(config: &AttentionConfig, queries: usize, keys: usize) {
        /// The queries, `[Z, H, M, d]`.
        pub q: &'a Tensor =
            TensorSpec::input(config.dtype, &[config.batch, config.heads, queries, config.head_size]),
        /// The keys, `[Z, G, N, d]`.
        pub k: &'a Tensor =
            TensorSpec::input(config.dtype, &[config.batch, config.key_heads, keys, config.head_size]),
        /// The values, like `k`.
        pub v: &'a Tensor = k.clone(),
        /// The keys that each sequence has, `[Z]` in i32; N without it. An entry is clamped to 0..=N.
        pub lengths: Option<&'a Tensor> = TensorSpec::input(DType::I32, &[config.batch]).optional(),
        /// Output, like `q`.
        pub o: &'a Tensor = q.as_output(),
        /// Output: each row's ln Σ exp(score), `[Z, H, M]` in f32.
        pub lse: &'a Tensor = TensorSpec::output(DType::F32, &q.shape[..3]),
    }
}

tensors! {
    /// The tensors of `Attention::record_backward`.
    pub struct AttentionGradients<'a>(of_forward: &[TensorSpec]) {
        /// Those of the forward call, with its results.
        pub forward: AttentionTensors<'a> = of_forward.iter().map(TensorSpec::as_input).collect::<Vec<_>>(),
        /// The gradient of `o`. Files and errors call it `do`.
        pub d_o as "do": &'a Tensor = TensorSpec::input(forward[0].dtype, &forward[0].shape),
        /// Output: the gradient of `q`.
        pub dq: &'a Tensor = d_o.as_output(),
        /// Output: the gradient of `k`, which is zero from a sequence's length on.
        pub dk: &'a Tensor = TensorSpec::output(forward[1].dtype, &forward[1].shape),
        /// Output: the gradient of `v`, likewise.
        pub dv: &'a Tensor = dk.clone(),
    }
}

impl AttentionTensors<'_> {
    /// M and N, of tensors that match their descriptions.
    pub(super) fn sizes(&self) -> [usize; 2] {
        [self.q, self.k].map(|tensor| tensor.shape()[2])
    }
}
