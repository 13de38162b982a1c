//! Softmax over the stored entries of each row, and its gradient.

use serde::{Deserialize, Serialize};
use wgsparse_gpu::{
    Arguments, Call, DType, Differentiable, Kernel, Named, Op, Operator, Planner, Result, Scratch, Shader,
    Tensor, TensorSpec, tensors,
};

use super::softmax_passes::{Pass, Phase};
use super::{Pattern, softmax_passes};

/// What a [`Softmax`] is planned for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct SoftmaxConfig {
    /// The type of every tensor.
    pub dtype: DType,
    /// The stored entries of M × N.
    pub pattern: Pattern,
    /// Z; 1 by default.
    pub batch: usize,
    /// Whether to plan `Softmax::record_backward` too.
    pub backward: bool,
}

impl SoftmaxConfig {
    /// One batch, forward only.
    pub fn new(dtype: DType, pattern: &Pattern) -> Self {
        Self { dtype, pattern: pattern.clone(), batch: 1, backward: false }
    }

    /// `values` and `y`.
    pub fn tensors(&self) -> Vec<TensorSpec> {
        SoftmaxTensors::specs(self)
    }

    /// The tensors of the backward call, or none without `backward`: `y`, `dy` and `dvalues`.
    pub fn gradients(&self) -> Vec<TensorSpec> {
        if self.backward { SoftmaxGradients::specs(self) } else { Vec::new() }
    }
}

tensors! {
    /// The tensors of `Softmax::record`.
    pub struct SoftmaxTensors<'a>(config: &SoftmaxConfig) {
        /// The logits, `[Z, nnz]`.
        pub values: &'a Tensor = TensorSpec::input(config.dtype, &[config.batch, config.pattern.nnz()]),
        /// Output: `[Z, nnz]`.
        pub y: &'a Tensor = values.as_output(),
    }
}

tensors! {
    /// The tensors of `Softmax::record_backward`.
    pub struct SoftmaxGradients<'a>(config: &SoftmaxConfig) {
        /// The forward output.
        pub y: &'a Tensor = TensorSpec::input(config.dtype, &[config.batch, config.pattern.nnz()]),
        /// Its gradient.
        pub dy: &'a Tensor = y.clone(),
        /// Output: the gradient of `values`.
        pub dvalues: &'a Tensor = y.as_output(),
    }
}

/// The softmax of each row's stored entries. A row of only −∞ gives zeros.
/// The gradient is `dvalues = y·(dy − Σ y·dy)`.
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
pub type Softmax = Op<SoftmaxKernels>;

/// The kernels of a [`Softmax`].
pub struct SoftmaxKernels {
    passes: Vec<Pass>,
    /// Only long rows need them.
    sums: Option<Scratch>,
    /// A kernel for each pass.
    forward: Vec<Kernel>,
    backward: Option<Vec<Kernel>>,
}

impl Operator for SoftmaxKernels {
    const NAME: &'static str = "csr-softmax";
    type Config = SoftmaxConfig;
    type Tensors<'a> = SoftmaxTensors<'a>;

    fn dtype(config: &SoftmaxConfig) -> DType {
        config.dtype
    }

    fn signature(config: &SoftmaxConfig, _: &Named) -> Result<Vec<TensorSpec>> {
        Ok(config.tensors())
    }

    fn plan(planner: &mut Planner, config: &SoftmaxConfig) -> Result<Self> {
        let pattern = &config.pattern;
        let specs = [SoftmaxTensors::specs(config), SoftmaxGradients::specs(config)].concat();
        planner.pieces(specs[0].name, &specs[0].shape)?;
        let (passes, places) = softmax_passes::plan(planner, pattern, config.batch)?;
        let sums = (places > 0)
            .then(|| planner.scratch("row sums", DType::F32, &[config.batch, 2 * places]))
            .transpose()?;

        let longest = pattern.sparsity.by_row.longest();
        let mut kernels = |backward: bool, name: &'static str| -> Result<Vec<Kernel>> {
            let kernel = |&Pass { phase, team, held, trips, .. }: &Pass| {
                let shader = match phase {
                    Phase::Whole | Phase::Finish => Shader::new(name, "csr/softmax.wgsl"),
                    Phase::Parts => Shader::new("sums of long rows", "csr/softmax.wgsl"),
                    Phase::Join => Shader::new("join long rows", "csr/softmax_join.wgsl"),
                };
                let shader = planner
                    .spanning(shader, &specs)?
                    .spanning("sums", sums.as_ref().map_or(1, Scratch::pieces))
                    .with("backward", backward)
                    .with("is_batched", config.batch > 1)
                    .with("phase", phase)
                    .with("team", team)
                    .with("held", held);
                let kernel = planner.kernel(shader.detail(team))?;
                planner.check_loops(&kernel, &[trips], format_args!("a row of {longest} entries"))?;
                Ok(kernel)
            };
            passes.iter().map(kernel).collect()
        };
        let forward = kernels(false, "softmax")?;
        let backward = config.backward.then(|| kernels(true, "softmax gradient")).transpose()?;
        Ok(Self { passes, sums, forward, backward })
    }

    fn dispatch(&self, config: &SoftmaxConfig, call: &mut Call, tensors: &SoftmaxTensors) -> Result<()> {
        self.add(config, call, &self.forward, tensors)
    }
}

impl Differentiable for SoftmaxKernels {
    type Gradients<'a> = SoftmaxGradients<'a>;

    fn backward_signature(config: &SoftmaxConfig, _: &Named) -> Result<Vec<TensorSpec>> {
        Ok(config.gradients())
    }

    fn dispatch_backward(
        &self,
        config: &SoftmaxConfig,
        call: &mut Call,
        tensors: &SoftmaxGradients,
    ) -> Result<()> {
        self.add(config, call, self.backward.as_ref().expect("it was planned"), tensors)
    }
}

impl SoftmaxKernels {
    fn add<'a>(
        &self,
        config: &SoftmaxConfig,
        call: &mut Call,
        kernels: &[Kernel],
        tensors: &impl Arguments<'a>,
    ) -> Result<()> {
        for (Pass { team, table, segments, .. }, kernel) in self.passes.iter().zip(kernels) {
            let teams = config.batch * segments.len();
            call.launch(kernel, team.groups(teams))
                .bind_all(tensors)
                .bind("segments", table)
                .bind_optional("sums", self.sums.as_deref())
                .param("teams", teams)
                .param("first_segment", segments.start)
                .param("segments", segments.len())
                .add()?;
        }
        Ok(())
    }
}
