//! Softmax over the stored entries of each row, and its gradient.

use super::softmax_passes::{Pass, Phase};
use super::{Pattern, softmax_passes};
use crate::{checked_call, operator, planned_backward};
use wgsparse_gpu::{
    Call, Context, DType, Kernel, Plan, Planner, PreparedCall, Result, Scratch, Shader, Tensor, TensorSpec,
};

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
    passes: Vec<Pass>,
    /// Only long rows need them.
    sums: Option<Scratch>,
    /// A kernel for each pass.
    forward: Vec<Kernel>,
    backward: Option<Vec<Kernel>>,
}

operator!(Softmax, SoftmaxConfig);

impl Softmax {
    fn design(planner: &mut Planner, config: &SoftmaxConfig) -> Result<Self> {
        let pattern = &config.pattern;
        let pieces = planner.pieces("values", &[config.batch, pattern.nnz()])?;
        let (passes, places) = softmax_passes::plan(planner, pattern, config.batch)?;
        let sums = (places > 0)
            .then(|| planner.scratch("row sums", DType::F32, &[config.batch, 2 * places]))
            .transpose()?;

        let mut kernels = |backward: bool, name: &'static str| -> Result<Vec<Kernel>> {
            let kernel = |&Pass { phase, team, held, .. }: &Pass| {
                let shader = match phase {
                    Phase::Whole | Phase::Finish => Shader::new(name, "csr/softmax.wgsl"),
                    Phase::Parts => Shader::new("sums of long rows", "csr/softmax.wgsl"),
                    Phase::Join => Shader::new("join long rows", "csr/softmax_join.wgsl"),
                };
                let shader = ["values", "y", "dy", "dvalues"]
                    .into_iter()
                    .fold(shader, |shader, name| shader.spanning(name, pieces))
                    .spanning("sums", sums.as_ref().map_or(1, Scratch::pieces))
                    .with("backward", backward)
                    .with("is_batched", config.batch > 1)
                    .with("phase", phase)
                    .with("team", team)
                    .with("held", held);
                planner.kernel(shader.detail(team))
            };
            passes.iter().map(kernel).collect()
        };
        let forward = kernels(false, "softmax")?;
        let backward = config.backward.then(|| kernels(true, "softmax gradient")).transpose()?;
        let (context, config, plan) = (planner.context().clone(), config.clone(), planner.plan());
        Ok(Self { context, config, plan, passes, sums, forward, backward })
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

    pub fn call(&self, &SoftmaxTensors { values, y }: &SoftmaxTensors) -> Result<Call> {
        self.call_of(&self.forward, &self.config.tensors(), &[values, y])
    }

    pub fn call_backward(&self, &SoftmaxGradients { y, dy, dvalues }: &SoftmaxGradients) -> Result<Call> {
        self.call_of(planned_backward(self.backward.as_deref())?, &self.config.gradients(), &[y, dy, dvalues])
    }

    fn call_of(&self, kernels: &[Kernel], specs: &[TensorSpec], tensors: &[&Tensor]) -> Result<Call> {
        let mut call = checked_call(&self.context, specs, tensors.iter().copied())?;
        for (Pass { team, table, segments, .. }, kernel) in self.passes.iter().zip(kernels) {
            let teams = self.config.batch * segments.len();
            let named = specs.iter().zip(tensors);
            named
                .fold(call.launch(kernel, team.groups(teams)), |launch, (spec, tensor)| {
                    launch.bind(spec.name, tensor)
                })
                .bind("segments", table)
                .bind_optional("sums", self.sums.as_deref())
                .param("teams", teams)
                .param("first_segment", segments.start)
                .param("segments", segments.len())
                .add()?;
        }
        Ok(call)
    }
}
