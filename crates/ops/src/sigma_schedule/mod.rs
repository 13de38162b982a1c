//! The sigma schedule of MiniMax H3, with the same bits on every device.
//!
//! `σ = shift·b / (1 + (shift − 1)·b)` over `steps` even points b from 1 down to 0. Each σ that equals
//! the one before is dropped, which leaves M of them.
//!
//! ```
//! use wgsparse::sigma_schedule::{Config, SigmaSchedule, Tensors};
//! use wgsparse::{Context, ContextOptions, DType};
//!
//! let context = Context::new(&ContextOptions::with_software_fallback())?;
//! let schedule = SigmaSchedule::new(&context, &Config::new(1000))?;
//! let tensors = Tensors {
//!     sigmas: &context.zeros(DType::F32, &[3])?,
//!     timesteps: &context.zeros(DType::F32, &[2])?,
//!     num_model_evals: &context.zeros(DType::I32, &[1])?,
//! };
//! assert_eq!(schedule.run(&tensors, 3, 3.0)?, 3);
//! assert_eq!(context.download(tensors.sigmas)?.to_f32(), [1.0, 0.75, 0.0]);
//! assert_eq!(context.download(tensors.timesteps)?.to_f32(), [0.0, 0.25]);
//! # Ok::<(), wgsparse::Error>(())
//! ```

use serde::{Deserialize, Serialize};
use std::fmt::Display;
use std::sync::Mutex;
use wgsparse_gpu::{
    Call, Context, DType, Error, Field, Kernel, Named, Op, Operator, Plan, Planner, PreparedCall, Result,
    Scratch, Shader, Tensor, TensorSpec, lock, tensors,
};

/// Up to here every index is exact in f32.
const MOST_STEPS: usize = 1 << 24;
const THREADS: usize = 256;
/// The points that one workgroup owns.
const TILE: usize = 4 * THREADS;

/// What a [`SigmaSchedule`] is planned for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Config {
    /// The most steps in one call, from 2 to 2²⁴.
    pub max_steps: usize,
}

impl Config {
    /// The schedule is always f32.
    pub fn new(max_steps: usize) -> Self {
        Self { max_steps }
    }

    /// `sigmas`, `timesteps` and `num_model_evals`, with room for `length` sigmas.
    pub fn tensors(&self, length: usize) -> Vec<TensorSpec> {
        Tensors::specs(length)
    }
}

tensors! {
    /// The tensors of one call. M is known only afterwards, so they have room for a length L from `steps`
    /// to `max_steps`; what the schedule leaves of them becomes zero.
    pub struct Tensors<'a>(length: usize) {
        /// f32 `[L]`: the M sigmas.
        pub sigmas: &'a Tensor = TensorSpec::output(DType::F32, &[length]),
        /// f32 `[L − 1]`: 1 − σ for all sigmas but the last.
        pub timesteps: &'a Tensor = TensorSpec::output(DType::F32, &[length.saturating_sub(1)]),
        /// i32 `[1]`: M − 1.
        pub num_model_evals: &'a Tensor = TensorSpec::output(DType::I32, &[1]),
    }
}

tensors! {
    /// All that one call takes. In a call by names, `steps` and `shift` are numbers.
    pub struct Arguments<'a>(length: usize) {
        /// The outputs.
        pub tensors: Tensors<'a> = Tensors::specs(length),
        /// A whole number from 2 to `max_steps`.
        pub steps: f64,
        /// From 1e-4 to 1e30.
        pub shift: f64,
    }
}

/// A valid count of steps and shift, and the f32 constants that they give.
#[doc(hidden)]
#[derive(Clone, Copy, Debug)]
pub struct Grid {
    pub steps: usize,
    pub spacing: f32,
    pub shift: f32,
    pub shift_minus_one: f32,
}

impl Grid {
    fn of_numbers(steps: f64, shift: f64) -> Result<Self> {
        if steps.fract() != 0.0 {
            return Err(Error::invalid(format!("the steps must be a whole number, not {steps}")));
        }
        Self::new(steps as i128, shift)
    }

    pub fn new(steps: impl TryInto<usize> + Display + Copy, shift: f64) -> Result<Self> {
        let steps = checked_steps(steps)?;
        if !(1e-4..=1e30).contains(&shift) {
            return Err(Error::invalid(format!("the shift must be from 1e-4 to 1e30, not {shift:?}")));
        }
        let spacing = 1.0 / (steps - 1) as f32;
        Ok(Self { steps, spacing, shift: shift as f32, shift_minus_one: (shift - 1.0) as f32 })
    }
}

fn checked_steps(steps: impl TryInto<usize> + Display + Copy) -> Result<usize> {
    let valid = steps.try_into().ok().filter(|steps| (2..=MOST_STEPS).contains(steps));
    valid.ok_or_else(|| Error::invalid(format!("the steps must be from 2 to {MOST_STEPS}, not {steps}")))
}

/// The planned operator. Up to 1,024 steps take one dispatch, and more take two.
///
/// It is an [`Op`] whose typed calls take the steps and the shift beside the tensors.
#[derive(Clone, Debug)]
pub struct SigmaSchedule(Op<SigmaKernels>);

/// The kernels of a [`SigmaSchedule`].
pub struct SigmaKernels {
    count: Kernel,
    write: Kernel,
    counts: Scratch,
    /// Made by the first [`SigmaSchedule::run`], and kept.
    read_back: Mutex<Option<wgpu::Buffer>>,
}

/// The kernels' compile-time parameters.
#[derive(Serialize)]
struct Constants {
    threads: usize,
}

impl Operator for SigmaKernels {
    const NAME: &'static str = "sigma-schedule";
    type Config = Config;
    type Tensors<'a> = Arguments<'a>;

    fn dtype(_: &Config) -> DType {
        DType::F32
    }

    fn validate(config: &Config) -> Result<()> {
        checked_steps(config.max_steps).map(drop)
    }

    /// Without `sigmas`, the outputs have room for exactly the steps.
    fn signature(config: &Config, given: &Named) -> Result<Vec<TensorSpec>> {
        let [steps, shift] =
            [Arguments::NAMES.steps, Arguments::NAMES.shift].map(|name| f64::require(name, given));
        let (steps, most) = (Grid::of_numbers(steps?, shift?)?.steps, config.max_steps);
        if steps > most {
            return Err(Error::invalid(format!(
                "there are {steps} steps, but the plan allows at most {most}"
            )));
        }
        let sigmas = Tensors::NAMES.sigmas;
        let [length] = if given.shape(sigmas).is_ok() { given.dims(sigmas, "[L]")? } else { [steps] };
        if !(steps..=most).contains(&length) {
            let problem = format!("its length must be from {steps}, the steps, to {most}, not {length}");
            return Err(Error::tensor(sigmas, problem));
        }
        Ok(Arguments::specs(length))
    }

    fn plan(planner: &mut Planner, &Config { max_steps }: &Config) -> Result<Self> {
        planner.pieces(Tensors::NAMES.sigmas, &[max_steps])?;
        let mut kernel =
            |name, path| planner.kernel(Shader::new(name, path).constants(Constants { threads: THREADS }));
        Ok(Self {
            count: kernel("count", "sigma_schedule/count.wgsl")?,
            write: kernel("write", "sigma_schedule/write.wgsl")?,
            counts: planner.scratch("counts", DType::I32, &[max_steps.div_ceil(TILE) - 1])?,
            read_back: Mutex::default(),
        })
    }

    fn dispatch(
        &self,
        _: &Config,
        call: &mut Call,
        &Arguments { tensors, steps, shift }: &Arguments,
    ) -> Result<()> {
        let (grid, capacity) = (Grid::of_numbers(steps, shift)?, tensors.sigmas.cols());
        let tiles = capacity.div_ceil(TILE);
        for (kernel, groups) in [(&self.count, tiles - 1), (&self.write, tiles)] {
            call.launch(kernel, groups)
                .bind_all(&tensors)
                .bind("evals", tensors.num_model_evals)
                .bind("counts", &self.counts)
                .param("steps", grid.steps)
                .param("capacity", capacity)
                .param("spacing", grid.spacing)
                .param("shift", grid.shift)
                .param("shift_minus_one", grid.shift_minus_one)
                .add()?;
        }
        Ok(())
    }
}

impl SigmaSchedule {
    /// See [`Op::new`].
    pub fn new(context: &Context, config: &Config) -> Result<Self> {
        Op::new(context, config).map(Self)
    }

    /// See [`Op::new_async`].
    pub async fn new_async(context: &Context, config: &Config) -> Result<Self> {
        Op::new_async(context, config).await.map(Self)
    }

    /// See [`Op::inspect`].
    pub fn inspect(context: &Context, config: &Config) -> Result<Plan> {
        Op::<SigmaKernels>::inspect(context, config)
    }

    /// See [`Op::signature`].
    pub fn signature(config: &Config, given: &Named) -> Result<Vec<TensorSpec>> {
        Op::<SigmaKernels>::signature(config, given)
    }

    /// Records one call. `steps` is from 2 to `max_steps`, and `shift` from 1e-4 to 1e30.
    pub fn record(
        &self,
        encoder: &mut wgpu::CommandEncoder,
        &tensors: &Tensors,
        steps: usize,
        shift: f64,
    ) -> Result<()> {
        self.0.record(encoder, &Arguments { tensors, steps: steps as f64, shift })
    }

    /// Validates and binds what [`record`](Self::record) would record, to be encoded many times.
    pub fn prepare(&self, &tensors: &Tensors, steps: usize, shift: f64) -> Result<PreparedCall> {
        self.0.prepare(&Arguments { tensors, steps: steps as f64, shift })
    }

    /// Submits one call, waits for it, and returns M. `num_model_evals` needs `COPY_SRC` usage.
    #[cfg(not(target_family = "wasm"))]
    pub fn run(&self, tensors: &Tensors, steps: usize, shift: f64) -> Result<usize> {
        pollster::block_on(self.run_async(tensors, steps, shift))
    }

    /// [`run`](Self::run), for a browser too.
    pub async fn run_async(&self, tensors: &Tensors<'_>, steps: usize, shift: f64) -> Result<usize> {
        let context = self.context();
        let kept = lock(&self.read_back).take();
        // After a failure the buffer may still be mapped, so it goes back only after a success.
        let read_back = kept.map_or_else(|| context.readable_buffer(4), Ok)?;
        context.submit(|encoder| {
            self.record(encoder, tensors, steps, shift)?;
            let (buffer, offset) = tensors.num_model_evals.locate(0);
            encoder.copy_buffer_to_buffer(buffer, offset, &read_back, 0, 4);
            Ok(())
        })?;
        let evals: u32 = context.read_mapped(read_back.slice(..), bytemuck::pod_read_unaligned).await?;
        *lock(&self.read_back) = Some(read_back);
        Ok(evals as usize + 1)
    }
}

impl std::ops::Deref for SigmaSchedule {
    type Target = Op<SigmaKernels>;

    fn deref(&self) -> &Op<SigmaKernels> {
        &self.0
    }
}
