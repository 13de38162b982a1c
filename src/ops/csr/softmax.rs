//! Softmax over the stored entries of each row, and its gradient.

use super::pattern::{Pattern, Segments, UNIT};
use crate::gpu::{Call, Kernel, Planner, Scratch, Shader};
use crate::ops::team::Team;
use crate::ops::{checked_call, operator, planned_backward};
use crate::{Context, DType, Plan, PreparedCall, Result, Tensor, TensorSpec};

const THREADS: usize = 128;
/// The most units that one lane reads; a longer row is cut into segments.
const LANE_UNITS: usize = 16;

/// What a [`Softmax`] is planned for.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SoftmaxConfig {
    /// The type of every tensor.
    pub dtype: DType,
    /// The stored entries of M × N.
    pub pattern: Pattern,
    /// Z; 1 by default.
    pub batch: usize,
    /// Whether to plan [`Softmax::record_backward`] too.
    pub backward: bool,
}

impl SoftmaxConfig {
    /// One batch, forward only.
    pub fn new(dtype: DType, pattern: &Pattern) -> Self {
        Self { dtype, pattern: pattern.clone(), batch: 1, backward: false }
    }

    /// `values` and `y`.
    pub fn tensors(&self) -> Vec<TensorSpec> {
        vec![self.entries().as_input("values"), self.entries()]
    }

    /// The tensors of the backward call, or none without `backward`: `y`, `dy` and `dvalues`.
    pub fn gradients(&self) -> Vec<TensorSpec> {
        let y = self.entries();
        if self.backward {
            vec![y.as_input("y"), y.as_input("dy"), y.as_output("dvalues")]
        } else {
            Vec::new()
        }
    }

    fn entries(&self) -> TensorSpec {
        TensorSpec::output("y", self.dtype, &[self.batch, self.pattern.nnz()])
    }
}

/// The tensors of [`Softmax::record`].
#[derive(Clone, Copy, Debug)]
pub struct SoftmaxTensors<'a> {
    /// The logits, `[Z, nnz]`.
    pub values: &'a Tensor,
    /// Output: `[Z, nnz]`.
    pub y: &'a Tensor,
}

/// The tensors of [`Softmax::record_backward`].
#[derive(Clone, Copy, Debug)]
pub struct SoftmaxGradients<'a> {
    /// The forward output.
    pub y: &'a Tensor,
    /// Its gradient.
    pub dy: &'a Tensor,
    /// Output: the gradient of `values`.
    pub dvalues: &'a Tensor,
}

/// The softmax of each row's stored entries. A row of only −∞ gives zeros.
///
/// ```
/// use wgsparse::csr::{Pattern, Softmax, SoftmaxConfig, SoftmaxTensors};
/// use wgsparse::{Context, ContextOptions, DType, HostTensor};
///
/// let context = Context::new(&ContextOptions::with_software_fallback())?;
/// let pattern = Pattern::new(2, &[0, 1, 3], &[1, 0, 1])?;
/// let softmax = Softmax::new(&context, &SoftmaxConfig::new(DType::F32, &pattern))?;
///
/// let values = context.upload(&HostTensor::from_f32(DType::F32, &[1, 3], &[7.0, -2.0, -2.0])?)?;
/// let y = context.zeros(DType::F32, &[1, 3])?;
/// context.submit(|encoder| softmax.record(encoder, &SoftmaxTensors { values: &values, y: &y }))?;
/// assert_eq!(context.download(&y)?.to_f32(), [1.0, 0.5, 0.5]);
/// # Ok::<(), wgsparse::Error>(())
/// ```
pub struct Softmax {
    context: Context,
    config: SoftmaxConfig,
    plan: Plan,
    segments: Segments,
    rows: Scratch,
    sums: Scratch,
    forward: Kernels,
    backward: Option<Kernels>,
}

struct Kernels {
    sum: (Kernel, Team),
    join: Option<(Kernel, Team)>,
    finish: Kernel,
}

operator!(Softmax, SoftmaxConfig);

impl Softmax {
    fn design(planner: &mut Planner, config: &SoftmaxConfig) -> Result<Self> {
        let pattern = &config.pattern;
        let pieces = planner.pieces("values", &[config.batch, pattern.nnz()])?;
        let team = Team::covering(pattern.sparsity.by_row.typical().div_ceil(UNIT), Team::SUBGROUP_LANES);
        let segments = pattern.segments(planner, false, team.lanes * LANE_UNITS * UNIT)?;
        let join_team = Team::covering(segments.most_parts.div_ceil(4), Team::MOST_LANES);
        let longest = pattern.sparsity.by_row.longest();
        planner.check_loops(
            segments.most_parts / join_team.lanes + 2,
            format_args!("a row of {longest} entries"),
        )?;
        let sums = planner.scratch(
            "row sums",
            DType::F32,
            &[config.batch, pattern.shape()[0] + segments.slots, 4],
        )?;
        let rows = pattern.rows_table(planner)?;

        let mut kernels = |backward: bool, name: &'static str| -> Result<Kernels> {
            let shader = |name, path| {
                let shader =
                    Shader::new(name, path).with("backward", backward).spanning("sums", sums.pieces());
                ["values", "y", "dy", "dvalues"]
                    .into_iter()
                    .fold(shader, |shader, name| shader.spanning(name, pieces))
            };
            let mut summing = |name, team: Team, joining: bool| {
                let shader =
                    shader(name, "csr/softmax_sums.wgsl").with("team", team).with("joining", joining);
                planner.kernel(shader.detail(team)).map(|kernel| (kernel, team))
            };
            Ok(Kernels {
                sum: summing("row sums", team, false)?,
                join: (segments.slots > 0).then(|| summing("join long rows", join_team, true)).transpose()?,
                finish: planner.kernel(shader(name, "csr/softmax.wgsl").with("threads", THREADS))?,
            })
        };
        let forward = kernels(false, "softmax")?;
        let backward = config.backward.then(|| kernels(true, "softmax gradient")).transpose()?;
        let (context, config, plan) = (planner.context().clone(), config.clone(), planner.plan());
        Ok(Self { context, config, plan, segments, rows, sums, forward, backward })
    }

    /// Records the softmax.
    pub fn record(&self, encoder: &mut wgpu::CommandEncoder, tensors: &SoftmaxTensors) -> Result<()> {
        self.call(tensors)?.record(encoder)
    }

    /// Validates and binds what [`record`](Self::record) would record, to be encoded many times.
    pub fn prepare(&self, tensors: &SoftmaxTensors) -> Result<PreparedCall> {
        self.call(tensors).map(PreparedCall::from)
    }

    /// Records `dvalues = y·(dy − Σ y·dy)`.
    pub fn record_backward(
        &self,
        encoder: &mut wgpu::CommandEncoder,
        tensors: &SoftmaxGradients,
    ) -> Result<()> {
        self.call_backward(tensors)?.record(encoder)
    }

    /// Validates and binds what [`record_backward`](Self::record_backward) would record, to be encoded many times.
    pub fn prepare_backward(&self, tensors: &SoftmaxGradients) -> Result<PreparedCall> {
        self.call_backward(tensors).map(PreparedCall::from)
    }

    pub(crate) fn call(&self, &SoftmaxTensors { values, y }: &SoftmaxTensors) -> Result<Call> {
        self.call_of(&self.forward, &self.config.tensors(), &[values, y])
    }

    pub(crate) fn call_backward(
        &self,
        &SoftmaxGradients { y, dy, dvalues }: &SoftmaxGradients,
    ) -> Result<Call> {
        self.call_of(planned_backward(self.backward.as_ref())?, &self.config.gradients(), &[y, dy, dvalues])
    }

    fn call_of(&self, kernels: &Kernels, specs: &[TensorSpec], tensors: &[&Tensor]) -> Result<Call> {
        let (batch, nnz) = (self.config.batch, self.config.pattern.nnz());
        let mut call = checked_call(&self.context, specs, tensors.iter().copied())?;
        let segments = &self.segments;
        let mut add = |kernel: &Kernel, groups: usize, table: &Tensor, count: usize| {
            let named = specs.iter().zip(tensors);
            named
                .fold(call.launch(kernel, groups), |launch, (spec, tensor)| launch.bind(spec.name, tensor))
                .bind("segments", table)
                .bind("rows", &self.rows)
                .bind("sums", &self.sums)
                .param("teams", batch * count)
                .param("segments", count)
                .param("places", self.sums.shape()[1])
                .param("nnz", nnz)
                .add()
        };
        let (kernel, team) = &kernels.sum;
        add(kernel, team.groups(batch * segments.count), &segments.table, segments.count)?;
        if let Some((kernel, team)) = &kernels.join {
            add(kernel, team.groups(batch * segments.join_count), &segments.joins, segments.join_count)?;
        }
        let units = nnz.div_ceil(UNIT);
        add(&kernels.finish, (batch * units).div_ceil(THREADS), &segments.table, units)?;
        Ok(call)
    }
}
