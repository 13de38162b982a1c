//! Fused attention with grouped query heads, a causal rule, a window, a block layout and lengths on the GPU.
//!
//! Sequence z has its first L = `lengths[z]` keys, and its row m stands at position L − M + m. Scores are never
//! stored: the forward pass keeps a running softmax, and the backward pass computes them again.

mod config;
mod pass;
mod role;
mod rules;
mod schedule;
mod tiling;

use wgsparse_gpu::{
    Call, DType, Differentiable, Kernel, Launch, Named, Op, Operator, Planner, Result, Scratch, Shader,
    TensorSpec,
};

use crate::parts::team::Team;
use pass::{Bind, Pass};
use role::Role;
use rules::{Family, Problem, choose_family};

pub use config::{AttentionConfig, AttentionGradients, AttentionTensors};

/// A plan for one query row, or for up to this many for each key head, needs no second kernel for decoding.
const DECODING_LINES: usize = 16;
/// The widest head whose dk and dv one thread can sum at once.
const WIDEST_JOINT_HEAD: usize = 128;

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
/// let tensors = AttentionTensors { q: &q, k: &cache, v: &cache, lengths: Some(&lengths), o: &o, lse: &lse };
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
    work: Scratch,
    /// Bound, and not read, where a call has no `lengths`.
    no_lengths: Scratch,
}

struct Backward {
    kernel: Kernel,
    /// What that leaves for the passes: a quad for each sequence's length, and then one for two rows.
    statistics: Scratch,
    team: Team,
    passes: Vec<Pass>,
}

fn plan_pass(
    planner: &mut Planner,
    config: &AttentionConfig,
    family: Family,
    role: Role,
    queries: usize,
) -> Result<Pass> {
    let tiling = Problem::new(config, family, role, queries).choose(planner)?;
    Pass::plan(planner, config, role, tiling, queries)
}

fn row_pairs(config: &AttentionConfig, queries: usize) -> usize {
    config.batch * config.heads * queries.div_ceil(2)
}

impl Backward {
    fn plan(planner: &mut Planner, config: &AttentionConfig, family: Family) -> Result<Self> {
        // Both at once would take a binding more than a browser has.
        let is_joint = family != Family::Fma && config.head_size <= WIDEST_JOINT_HEAD;
        let roles: &[_] = if is_joint { &[Role::Dq, Role::DkAndDv] } else { &[Role::Dq, Role::Dk, Role::Dv] };
        let team = Team::covering(config.head_size / 8, Team::MOST_LANES);
        let shader = Shader::new("attention statistics", "attention/statistics.wgsl")
            .with("team", team)
            .with("head_size", config.head_size)
            .with("truncates", pass::truncates(family == Family::InRegisters, config.dtype))
            .param("heads", config.batch * config.heads)
            .param("sequences", config.batch);
        let kernel = planner.kernel(pass::spanning(shader, planner, config)?)?;
        let quads = config.batch + row_pairs(config, config.max_queries);
        let statistics = planner.scratch("statistics", DType::I32, &[4 * quads.max(1)])?;
        let passes = roles.iter().map(|&role| plan_pass(planner, config, family, role, config.max_queries));
        Ok(Self { kernel, statistics, team, passes: passes.collect::<Result<_>>()? })
    }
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
        let forward = plan_pass(planner, config, family, Role::Forward, config.max_queries)?;
        let has_both = config.layout.is_none()
            && config.sharing() * config.max_queries > config.sharing().max(DECODING_LINES);
        let for_one_row = |planner: &mut Planner| plan_pass(planner, config, family, Role::Forward, 1);
        let decoding = has_both.then(|| planner.for_other_calls(for_one_row)).transpose()?;
        let backward = config.backward.then(|| Backward::plan(planner, config, family)).transpose()?;

        let gradients = backward.iter().flat_map(|backward| &backward.passes);
        let quads = decoding
            .iter()
            .chain(gradients)
            .map(Pass::partial_quads)
            .fold(forward.partial_quads(), usize::max);
        let work = planner.scratch("work", DType::F32, &[4 * quads.max(1)])?;
        let no_lengths = planner.scratch("no lengths", DType::I32, &[1])?;
        Ok(Self { forward, decoding, backward, work, no_lengths })
    }

    fn dispatch(&self, config: &AttentionConfig, call: &mut Call, tensors: &AttentionTensors) -> Result<()> {
        let sizes @ [queries, _] = tensors.sizes();
        let pass = self.decoding.as_ref().filter(|pass| config.sharing() * queries <= pass.tiling.rows);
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
        let Backward { kernel, statistics, team, passes } = self.backward.as_ref().expect("it was planned");
        let sizes @ [queries, _] = tensors.forward.sizes();
        // WGSL reserves the name `do`.
        let bind: &Bind = &|launch| {
            self.bind(launch, &tensors.forward)
                .bind_all(tensors)
                .bind("d_o", tensors.d_o)
                .bind("statistics", statistics)
        };
        bind(call.launch(kernel, team.groups(row_pairs(config, queries)))).param("queries", queries).add()?;
        passes.iter().try_for_each(|pass| pass.launch(call, config, sizes, bind))
    }
}

impl AttentionKernels {
    fn bind<'c, 'a>(&'a self, launch: Launch<'c, 'a>, tensors: &AttentionTensors<'a>) -> Launch<'c, 'a> {
        let lengths = Some(tensors.lengths.unwrap_or(&self.no_lengths));
        launch
            .bind_all(&AttentionTensors { lengths, ..*tensors })
            .bind("work", &self.work)
            .param("has_lengths", tensors.lengths.is_some())
    }
}
