//! RMSNorm as an operator of the application's own, in f32, f16 and bf16. It can first add to a residual stream.

use serde::{Deserialize, Serialize};
use wgsparse::operator::{Call, Kernel, Operator, Planner, Shader, tensors};
use wgsparse::{DType, Error, Named, Op, Result, Tensor, TensorSpec};

const THREADS: usize = 128;

/// What an [`RmsNorm`] is planned for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Config {
    pub dtype: DType,
    pub max_rows: usize,
    pub d: usize,
    pub epsilon: f32,
    /// Whether calls have an `update`.
    pub adds: bool,
}

impl Config {
    fn stream(&self, shape: &[usize]) -> TensorSpec {
        let shape = [shape.split_last().map_or(shape, |(_, rows)| rows), &[self.d]].concat();
        if self.adds { TensorSpec::in_out(self.dtype, &shape) } else { TensorSpec::input(self.dtype, &shape) }
    }
}

tensors! {
    /// The tensors of one call.
    pub struct Tensors<'a>(config: &Config, shape: &[usize]) {
        /// `[..., d]`. With an `update`, it is both read and written.
        pub stream: &'a Tensor = config.stream(shape),
        /// What is added to `stream` first.
        pub update: Option<&'a Tensor> = config.adds.then(|| stream.as_input()),
        /// `[d]`.
        pub weight: &'a Tensor = TensorSpec::input(config.dtype, &[config.d]),
        /// The normalised stream.
        pub y: &'a Tensor = stream.as_output(),
    }
}

pub type RmsNorm = Op<RmsNormKernels>;

pub struct RmsNormKernels(Kernel);

/// The kernel's compile-time parameters. `lib/team.wgsl` takes the threads that share a row, and those of a workgroup.
#[derive(Serialize)]
struct Constants {
    team_size: usize,
    threads: usize,
    adds: bool,
}

impl Operator for RmsNormKernels {
    const NAME: &'static str = "rms-norm";
    type Config = Config;
    type Tensors<'a> = Tensors<'a>;

    fn dtype(config: &Config) -> DType {
        config.dtype
    }

    fn validate(&Config { epsilon, .. }: &Config) -> Result<()> {
        if !(epsilon.is_finite() && epsilon > 0.0) {
            return Err(Error::invalid(format!("epsilon must be above zero and finite, not {epsilon}")));
        }
        Ok(())
    }

    fn signature(config: &Config, given: &Named) -> Result<Vec<TensorSpec>> {
        Ok(Tensors::specs(config, given.shape_up_to(Tensors::NAMES.stream, config.max_rows)?))
    }

    fn plan(planner: &mut Planner, config: &Config) -> Result<Self> {
        let shader = Shader::from_template("rms norm", include_str!("rms_norm.wgsl"))
            .constants(Constants { team_size: THREADS, threads: THREADS, adds: config.adds })
            .param("d", config.d)
            .param("epsilon", config.epsilon);
        let largest_call = Tensors::specs(config, &[config.max_rows, config.d]);
        let kernel = planner.kernel(planner.spanning(shader, &largest_call)?)?;
        planner.check_loops(
            &kernel,
            &[config.d.div_ceil(8 * THREADS)],
            format_args!("a row of {}", config.d),
        )?;
        Ok(Self(kernel))
    }

    fn dispatch(&self, _: &Config, call: &mut Call, tensors: &Tensors) -> Result<()> {
        call.launch(&self.0, tensors.stream.rows()).bind_all(tensors).add()
    }
}
