//! What an attention is planned for, and the tensors of its calls.

use serde::{Deserialize, Serialize};
use wgsparse_gpu::{
    DType, Error, Named, Result, Tensor, TensorFault, TensorSpec, named_choices, tensors, with,
};

use crate::blocksparse::Layout;
use crate::parts::sparsity::checked_count;

const HEAD_SIZE_STEP: usize = 8;
const LARGEST_HEAD_SIZE: usize = 256;
/// Kernels add three such lengths in 31 bits.
pub(super) const LONGEST: usize = 1 << 29;
/// The sizes of scale that a kernel applies within its exponentials; see `HIDDEN` in `weights.wgsl`.
const PLAIN_SCALES: [f64; 2] = [1e-18, 1e30];

/// The order of the dimensions of `q`, `k`, `v`, `o` and their gradients. `lse` and `mask` keep their shapes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Order {
    /// `[Z, H, M, d]` and `[Z, G, N, d]`.
    #[default]
    Heads,
    /// `[Z, M, H, d]` and `[Z, N, G, d]`, as a model's projections give them.
    Tokens,
}
named_choices!(Order, "order", { Heads => "heads", Tokens => "tokens" });

impl Order {
    /// From `[Z, H, M, d]` to a tensor's shape in this order, and also back.
    pub fn arrange(self, [batch, heads, length, head_size]: [usize; 4]) -> [usize; 4] {
        match self {
            Self::Heads => [batch, heads, length, head_size],
            Self::Tokens => [batch, length, heads, head_size],
        }
    }

    /// The shapes of `q` and of `k`, as errors name them.
    #[doc(hidden)]
    pub fn forms(self) -> [&'static str; 2] {
        match self {
            Self::Heads => ["[Z, H, M, d]", "[Z, G, N, d]"],
            Self::Tokens => ["[Z, M, H, d]", "[Z, N, G, d]"],
        }
    }
}

/// What an [`Attention`](super::Attention) is planned for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct AttentionConfig {
    /// The type of every tensor but `lengths`, `lse`, `sinks` and `dsinks`.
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
    /// The order of the tensors' dimensions.
    #[serde(default)]
    pub order: Order,
    /// C, above zero: each score s becomes C·tanh(s / C), before any mask.
    pub softcap: Option<f32>,
    /// The first two dimensions of the `mask` that each call then gives: Z or 1, and H or 1.
    pub mask: Option<[usize; 2]>,
    /// Whether each call gives `sinks`.
    #[serde(default)]
    pub has_sinks: bool,
    /// Whether to plan `Attention::record_backward` too.
    pub backward: bool,
}

impl AttentionConfig {
    /// Attention without a mask, from the sizes `[Z, H, M, d]` of `q` and `[G, N]` of `k` and `v`, whatever their order.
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
            order: Order::Heads,
            softcap: None,
            mask: None,
            has_sinks: false,
            backward: false,
        }
    }

    /// The tensors of a call with these many query rows and keys.
    pub fn tensors(&self, queries: usize, keys: usize) -> Vec<TensorSpec> {
        AttentionTensors::specs(self, queries, keys)
    }

    /// The tensors of the backward call, or none without `backward`: the forward ones, `do` and the gradients.
    pub fn gradients(&self, queries: usize, keys: usize) -> Vec<TensorSpec> {
        if self.backward { AttentionGradients::specs(self, &self.tensors(queries, keys)) } else { Vec::new() }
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
        if let Some(cap) =
            self.softcap.filter(|cap| !(cap.is_normal() && *cap > 0.0 && cap.recip().is_normal()))
        {
            return Err(Error::invalid(format!("the soft cap must be from 1.2e-38 to 8.5e37, not {cap:e}")));
        }
        if let Some([sequences, of_heads]) = self.mask
            && !([1, batch].contains(&sequences) && [1, heads].contains(&of_heads))
        {
            let problem = format!(
                "its shape starts with [{sequences}, {of_heads}], but must be [Z or 1, H or 1, M, N], where Z is {batch} and H is {heads}"
            );
            return Err(Error::tensor("mask", problem));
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
            let [_, _, length, _] = self.order.arrange(given.dims(name, form)?);
            let (fault, allowed) = match self.layout {
                Some(_) if length != planned => (TensorFault::Other, "a plan with a layout takes exactly"),
                None if length > planned => {
                    (TensorFault::TooManyRows { planned, found: length }, "the plan allows at most")
                }
                _ => return Ok(length),
            };
            Err(fault.described(name, format!("has {length} {what}, but {allowed} {planned}")))
        };
        let [of_q, of_k] = self.order.forms();
        Ok([
            length(AttentionTensors::NAMES.q, of_q, "query rows", self.max_queries)?,
            length(AttentionTensors::NAMES.k, of_k, "keys", self.max_keys)?,
        ])
    }

    /// The factor of q·k that is in effect.
    #[doc(hidden)]
    pub fn score_scale(&self) -> f64 {
        self.scale.map_or((self.head_size as f64).sqrt().recip(), f64::from)
    }

    /// That factor as two: one that the kernels apply to the scores, and one within their exponentials. A soft cap and
    /// a mask need the true scores.
    pub(super) fn factor_and_magnitude(&self) -> [f64; 2] {
        let magnitude = match self.needs_true_scores() {
            true => 1.0,
            false => self.score_scale().abs().clamp(PLAIN_SCALES[0], PLAIN_SCALES[1]),
        };
        [self.score_scale() / magnitude, magnitude]
    }

    pub(super) fn needs_true_scores(&self) -> bool {
        self.softcap.is_some() || self.mask.is_some()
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
        /// The queries, `[Z, H, M, d]` in the default [`Order`].
        pub q: &'a Tensor =
            TensorSpec::input(config.dtype, &config.order.arrange([config.batch, config.heads, queries, config.head_size])),
        /// The keys, `[Z, G, N, d]`.
        pub k: &'a Tensor =
            TensorSpec::input(config.dtype, &config.order.arrange([config.batch, config.key_heads, keys, config.head_size])),
        /// The values, like `k`.
        pub v: &'a Tensor = k.clone(),
        /// The keys that each sequence has, `[Z]` in i32; N without it. An entry is clamped to 0..=N.
        pub lengths: Option<&'a Tensor> = TensorSpec::input(DType::I32, &[config.batch]).optional(),
        /// What is added to the scores, `[Z or 1, H or 1, M, N]`; −∞ hides a key. Given with [`AttentionConfig::mask`].
        pub mask: Option<&'a Tensor> =
            config.mask.map(|[batch, heads]| TensorSpec::input(config.dtype, &[batch, heads, queries, keys])),
        /// One more score for each head's rows, `[H]` in f32. Given with [`AttentionConfig::has_sinks`].
        pub sinks: Option<&'a Tensor> = config.has_sinks.then(|| TensorSpec::input(DType::F32, &[config.heads])),
        /// Output, like `q`.
        pub o: &'a Tensor = q.as_output(),
        /// Output: each row's ln Σ exp(score), `[Z, H, M]` in f32. Only the gradients need it.
        pub lse: Option<&'a Tensor> = TensorSpec::output(DType::F32, &[config.batch, config.heads, queries]).optional(),
    }
}

tensors! {
    /// The tensors of `Attention::record_backward`.
    pub struct AttentionGradients<'a>(config: &AttentionConfig, of_forward: &[TensorSpec]) {
        /// Those of the forward call, with its results, `lse` included.
        pub forward: AttentionTensors<'a> = of_forward.iter().map(as_saved).collect::<Vec<_>>(),
        /// The gradient of `o`. Files and errors call it `do`.
        pub d_o as "do": &'a Tensor = TensorSpec::input(forward[0].dtype, &forward[0].shape),
        /// Output: the gradient of `q`.
        pub dq: &'a Tensor = d_o.as_output(),
        /// Output: the gradient of `k`, which is zero from a sequence's length on.
        pub dk: &'a Tensor = TensorSpec::output(forward[1].dtype, &forward[1].shape),
        /// Output: the gradient of `v`, likewise.
        pub dv: &'a Tensor = dk.clone(),
        /// Output: the gradient of `sinks`, if there are any.
        pub dsinks: Option<&'a Tensor> = config.has_sinks.then(|| TensorSpec::output(DType::F32, &[config.heads])),
    }
}

/// A tensor of the forward call, as the backward one takes it.
fn as_saved(spec: &TensorSpec) -> TensorSpec {
    with!(spec.as_input(), is_optional = spec.is_optional && !spec.is_output)
}

impl AttentionTensors<'_> {
    /// M and N, of tensors that match their descriptions.
    pub(super) fn sizes(&self, order: Order) -> [usize; 2] {
        [self.q, self.k].map(|tensor| tensor.shape()[if order == Order::Heads { 2 } else { 1 }])
    }
}
