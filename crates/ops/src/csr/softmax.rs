//! Softmax over the stored entries of each row, and its gradient.

use serde::{Deserialize, Serialize};
use wgsparse_gpu::{
    Arguments, Call, DType, Differentiable, Kernel, Named, Op, Operator, Planner, Result, Scratch, Shader,
    Tensor, TensorSpec, tensors,
};

use super::softmax_passes::{Pass, Phase};
use super::{Pattern, softmax_passes};
use crate::parts::team::Team;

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
    statistics: Option<Scratch>,
    /// A kernel for each pass.
    forward: Vec<Kernel>,
    backward: Option<Vec<Kernel>>,
}

/// The compile-time parameters of `shaders/csr/softmax_segment.wgsl` and the kernels that include it.
#[derive(Serialize)]
struct Constants {
    #[serde(flatten)]
    team: Team,
    lane_words: usize,
    /// The output's name.
    result: &'static str,
    is_batched: bool,
    stores_statistics: bool,
    loads_statistics: bool,
}

#[derive(Serialize)]
struct ReductionConstants {
    #[serde(flatten)]
    team: Team,
    is_backward: bool,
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
        let statistics = (places > 0)
            .then(|| planner.scratch("row statistics", DType::F32, &[config.batch, 2 * places]))
            .transpose()?;

        let longest = pattern.sparsity.by_row.longest();
        let mut kernels = |is_backward: bool| -> Result<Vec<Kernel>> {
            let (name, path, result) = match is_backward {
                false => ("softmax", "csr/softmax.wgsl", SoftmaxTensors::NAMES.y),
                true => ("softmax gradient", "csr/softmax_gradient.wgsl", SoftmaxGradients::NAMES.dvalues),
            };
            let kernel = |&Pass { phase, team, lane_words, trips, .. }: &Pass| {
                let constants = Constants {
                    team,
                    lane_words,
                    result,
                    is_batched: config.batch > 1,
                    stores_statistics: phase == Phase::Partial,
                    loads_statistics: phase == Phase::Finish,
                };
                let shader = match phase {
                    Phase::Whole | Phase::Finish => Shader::new(name, path).constants(constants),
                    Phase::Partial => Shader::new("sums of long rows", path).constants(constants),
                    Phase::Reduce => Shader::new("reduce long rows", "csr/softmax_reduce.wgsl")
                        .constants(ReductionConstants { team, is_backward }),
                };
                let shader = planner
                    .spanning(shader, &specs)?
                    .spanning("statistics", statistics.as_ref().map_or(1, Scratch::pieces));
                let kernel = planner.kernel(shader.detail(team))?;
                planner.check_loops(&kernel, &[trips], format_args!("a row of {longest} entries"))?;
                Ok(kernel)
            };
            passes.iter().map(kernel).collect()
        };
        let forward = kernels(false)?;
        let backward = config.backward.then(|| kernels(true)).transpose()?;
        Ok(Self { passes, statistics, forward, backward })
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
                .bind_optional("statistics", self.statistics.as_deref())
                .param("teams", teams)
                .param("first_segment", segments.start)
                .param("segments", segments.len())
                .add()?;
        }
        Ok(())
    }
}
