//! Fused attention with grouped query heads, a causal rule, a window, a block layout and lengths on the GPU, and
//! with a mask, a soft cap and sinks.
//!
//! Sequence z has its first L = `lengths[z]` keys, and its row m stands at position L − M + m. Scores are never
//! stored: the forward pass keeps a running softmax, and the backward pass computes them again.

mod backward;
mod config;
mod constants;
mod pass;
mod role;
mod rules;
mod schedule;
mod tiling;

use wgsparse_gpu::{
    Call, DType, Differentiable, Launch, Named, Op, Operator, Planner, Result, Scratch, TensorSpec,
};

use backward::Backward;
use pass::Pass;
use role::Role;
use rules::{Problem, choose_family};

pub use config::{AttentionConfig, AttentionGradients, AttentionTensors, Order};

/// A plan for one query row, or for up to this many for each key head, needs no second kernel for decoding.
const DECODING_ROWS: usize = 16;

fn is_decoding(config: &AttentionConfig, queries: usize) -> bool {
    config.sharing() * queries <= config.sharing().max(DECODING_ROWS)
}

/// `o = Σ softmax(scale·q·k)·v` over the keys that each query row sees.
///
/// A row that sees nothing has `o` = 0, `lse` = −∞ and zero gradients. One plan serves a prefill and every
/// decoding step after it, since a call may have fewer rows than planned and `lengths` is read on the GPU.
///
/// ```
/// use wgsparse::attention::{Attention, AttentionConfig, AttentionTensors};
/// use wgsparse::{Context, ContextOptions, DType, HostTensor};
///
/// let context = Context::new(&ContextOptions::with_software_fallback())?;
/// // Up to 32 rows of 4 heads, over 2 heads of 100 keys.
/// let mut config = AttentionConfig::new(DType::F16, [1, 4, 32, 64], [2, 100]);
/// config.causal = true;
/// let attention = Attention::new(&context, &config)?;
///
/// // One row, with 10 keys in the cache.
/// let q = context.zeros(DType::F16, &[1, 4, 1, 64])?;
/// let cache = context.upload(&HostTensor::random(DType::F16, &[1, 2, 100, 64], 0, 1.0)?)?;
/// let lengths = context.upload(&HostTensor::from_i32(&[1], &[10])?)?;
/// let (o, lse) = (context.zeros(DType::F16, q.shape())?, context.zeros(DType::F32, &[1, 4, 1])?);
/// let (k, v, lengths) = (&cache, &cache, Some(&lengths));
/// let tensors = AttentionTensors { q: &q, k, v, lengths, mask: None, sinks: None, o: &o, lse: Some(&lse) };
/// context.submit(|encoder| attention.record(encoder, &tensors))?;
/// assert!((context.download(&lse)?.to_f32()[0] - 10f32.ln()).abs() < 1e-4);
/// # Ok::<(), wgsparse::Error>(())
/// ```
pub type Attention = Op<AttentionKernels>;

/// The kernels of an [`Attention`].
pub struct AttentionKernels {
    forward: Pass,
    /// For calls with few rows, if others may have many.
    decoding: Option<Pass>,
    backward: Option<Backward>,
    /// The partial sums of one kernel.
    partials: Scratch,
    /// Bound, and not touched, where a call has no `lengths` or no `lse`.
    no_lengths: Scratch,
    no_lse: Scratch,
}

impl Operator for AttentionKernels {
    const NAME: &'static str = "attention";
    type Config = AttentionConfig;
    type Tensors<'a> = AttentionTensors<'a>;

    fn dtype(config: &AttentionConfig) -> DType {
        config.dtype
    }

    fn validate(config: &AttentionConfig) -> Result<()> {
        config.validate()
    }

    fn signature(config: &AttentionConfig, given: &Named) -> Result<Vec<TensorSpec>> {
        config.sizes_of(given).map(|[queries, keys]| config.tensors(queries, keys))
    }

    fn plan(planner: &mut Planner, config: &AttentionConfig) -> Result<Self> {
        let family = choose_family(planner, config);
        let plan_forward = |planner: &mut Planner, queries| {
            let tiling = Problem::new(config, family, Role::Forward, queries).choose(planner)?;
            Pass::plan(planner, config, Role::Forward, tiling, queries)
        };
        let forward = plan_forward(planner, config.max_queries)?;
        let has_both = config.layout.is_none() && !is_decoding(config, config.max_queries);
        let for_one_row = |planner: &mut Planner| plan_forward(planner, 1);
        let decoding = has_both.then(|| planner.for_other_calls(for_one_row)).transpose()?;
        let backward = config.backward.then(|| Backward::plan(planner, config, family)).transpose()?;

        let for_gradients = backward.as_ref().map_or(1, |backward| backward.partial_chunks(config));
        let chunks =
            decoding.iter().chain([&forward]).map(Pass::partial_chunks).fold(for_gradients, usize::max);
        let partials = planner.scratch("partial sums", DType::F32, &[4 * chunks.max(1)])?;
        let no_lengths = planner.scratch("no lengths", DType::I32, &[1])?;
        let no_lse = planner.scratch("no lse", DType::I32, &[1])?;
        Ok(Self { forward, decoding, backward, partials, no_lengths, no_lse })
    }

    fn dispatch(&self, config: &AttentionConfig, call: &mut Call, tensors: &AttentionTensors) -> Result<()> {
        let sizes @ [queries, _] = tensors.sizes(config.order);
        let pass = self.decoding.as_ref().filter(|_| is_decoding(config, queries));
        pass.unwrap_or(&self.forward).launch(call, config, sizes, &|launch| self.bind(launch, tensors))
    }
}

impl Differentiable for AttentionKernels {
    type Gradients<'a> = AttentionGradients<'a>;

    fn backward_signature(config: &AttentionConfig, given: &Named) -> Result<Vec<TensorSpec>> {
        config.sizes_of(given).map(|[queries, keys]| config.gradients(queries, keys))
    }

    fn dispatch_backward(
        &self,
        config: &AttentionConfig,
        call: &mut Call,
        tensors: &AttentionGradients,
    ) -> Result<()> {
        let backward = self.backward.as_ref().expect("it was planned");
        // WGSL reserves the name `do`.
        backward.launch(call, config, tensors.forward.sizes(config.order), &|launch| {
            self.bind(launch, &tensors.forward).bind_all(tensors).bind("d_o", tensors.d_o)
        })
    }
}

impl AttentionKernels {
    fn bind<'c, 'a>(&'a self, launch: Launch<'c, 'a>, tensors: &AttentionTensors<'a>) -> Launch<'c, 'a> {
        let lengths = Some(tensors.lengths.unwrap_or(&self.no_lengths));
        let lse = Some(tensors.lse.unwrap_or(&self.no_lse));
        launch
            .bind_all(&AttentionTensors { lengths, lse, ..*tensors })
            .param("has_lse", tensors.lse.is_some())
            .bind("partials", &self.partials)
            .param("has_lengths", tensors.lengths.is_some())
    }
}
