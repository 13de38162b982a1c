//! The sigma schedule, built on the host or on the GPU.

mod host;
#[cfg(feature = "run")]
mod run;

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use wgsparse_reference::{Placed, Sources};

use crate::measure::footprint::Footprint;
use crate::measure::results::Mode;
use crate::measure::suite::{Case, Dimension, Dimensions, Job, Prepare, Preset, Suite, Trial, Work};
pub use host::HostSchedule;
use wgsparse_gpu::{Context, Plan, Result, Tensor, lock};
use wgsparse_ops::sigma_schedule::{Config, Grid, SigmaSchedule, Tensors};
use wgsparse_reference::Verdict;
use wgsparse_reference::sigma_schedule::Schedule;

pub const SUITE: Suite = Suite {
    name: "sigma",
    operators: &[("sigma-schedule", "")],
    #[cfg(feature = "run")]
    commands: run::COMMANDS,
    mode: Mode::Wall,
    variants: &["cpu", "cpu-upload", "gpu"],
    flags: &[("steps", "N, the steps of the schedule"), ("shift", "The shift of the schedule")],
    dimensions,
    grids: |_| Vec::new(),
    case,
};

fn dimensions(preset: Preset) -> Vec<Dimension> {
    let (steps, shifts): (&[usize], &[&str]) = match preset {
        Preset::Check => (&[2, 25, 50, 1025, 100_003], &["1e-4", "1", "3", "12", "1e30"]),
        Preset::Quick => (&[25, 50, 1000, 100_000], &["3", "12"]),
        Preset::Full => (&[25, 50, 1000, 1_000_000], &["3", "12"]),
    };
    vec![Dimension::new("steps", steps), Dimension::new("shift", shifts)]
}

#[derive(Clone, Copy)]
struct Sigma {
    grid: Grid,
    shift: f64,
}

fn case(dimensions: &Dimensions, _seed: u32) -> Result<Box<dyn Case>> {
    let shift = dimensions.get("shift")?;
    Ok(Box::new(Sigma { grid: Grid::new(dimensions.get::<i128>("steps")?, shift)?, shift }))
}

impl Case for Sigma {
    fn footprint(&self, _: &str) -> Footprint {
        // Beside the downloads, the reference and the host's schedule hold every value.
        let steps = self.grid.steps;
        Footprint::of(&Config::new(steps).tensors(steps)).checking(&[steps, 32])
    }

    fn work(&self, _: &str) -> Work {
        Work::default()
    }

    fn run_reference(&self) -> Result<()> {
        std::hint::black_box(Schedule::new(&self.grid));
        Ok(())
    }

    fn plan(&self, context: &Context, variant: &str) -> Result<Option<Plan>> {
        (variant == "gpu").then(|| SigmaSchedule::inspect(context, &Config::new(self.grid.steps))).transpose()
    }

    fn load(&self, _: &Context) -> Result<Prepare> {
        let (case, reference) = (*self, Arc::new(Schedule::new(&self.grid)));
        Ok(Box::new(move |context, variant| match variant {
            "cpu" => Ok(case.on_host(Arc::clone(&reference))),
            "cpu-upload" => case.uploaded(context, Arc::clone(&reference)),
            _ => case.on_gpu(context, Arc::clone(&reference)),
        }))
    }
}

impl Sigma {
    fn on_host(self, reference: Arc<Schedule>) -> Trial {
        let built = Arc::new(Mutex::new(HostSchedule::default()));
        let result = Arc::clone(&built);
        let build = async move |_: &Context| {
            lock(&built).build(&self.grid);
            Ok(())
        };
        let verify = async move |_: &Context| {
            let HostSchedule { sigmas, timesteps, .. } = &*lock(&result);
            reference.verify(sigmas.len(), sigmas, timesteps)
        };
        Trial {
            plan: None,
            job: Job::Host(Box::new(build)),
            outputs: Vec::new(),
            initial: Vec::new(),
            verify: Box::new(verify),
        }
    }

    fn uploaded(self, context: &Context, reference: Arc<Schedule>) -> Result<Trial> {
        let built = Mutex::new(HostSchedule::default());
        let [outputs @ .., _] = outputs(context, reference.sigmas.len())?;
        Ok(device_trial(outputs, reference, async move |context, [sigmas, timesteps]| {
            let length = context.guarded(|| {
                let mut built = lock(&built);
                built.build(&self.grid);
                for (tensor, values) in [(sigmas, &built.sigmas), (timesteps, &built.timesteps)] {
                    let (buffer, offset) = tensor.locate(0);
                    context.queue().write_buffer(buffer, offset, bytemuck::cast_slice(values));
                }
                context.queue().submit([]);
                Ok(built.sigmas.len())
            })?;
            context.wait_async().await?;
            Ok(length)
        }))
    }

    fn on_gpu(self, context: &Context, reference: Arc<Schedule>) -> Result<Trial> {
        let steps = self.grid.steps;
        let schedule = SigmaSchedule::new(context, &Config::new(steps))?;
        let (plan, [outputs @ .., evals]) = (schedule.plan().clone(), outputs(context, steps)?);
        let trial = device_trial(outputs, reference, async move |_, [sigmas, timesteps]| {
            schedule
                .run_async(&Tensors { sigmas, timesteps, num_model_evals: &evals }, steps, self.shift)
                .await
        });
        Ok(Trial { plan: Some(plan), ..trial })
    }
}

/// Room for `length` sigmas, their timesteps and their count.
fn outputs(context: &Context, length: usize) -> Result<[Tensor; 3]> {
    let placed = Placed::new(context, &Config::new(length).tensors(length), &Sources::new())?;
    Ok(["sigmas", "timesteps", "num_model_evals"].map(|name| placed[name].clone()))
}

/// `build` leaves the schedule in `outputs`, and gives its length.
fn device_trial(
    outputs: [Tensor; 2],
    reference: Arc<Schedule>,
    build: impl AsyncFn(&Context, &[Tensor; 2]) -> Result<usize> + Send + 'static,
) -> Trial {
    let length = Arc::new(AtomicUsize::new(0));
    let (found, [sigmas, timesteps]) = (Arc::clone(&length), outputs.clone());
    let verify = async move |context: &Context| -> Verdict {
        let (sigmas, timesteps) =
            (context.download_async(&sigmas).await?, context.download_async(&timesteps).await?);
        reference.verify(found.load(Ordering::Relaxed), &sigmas.to_f32(), &timesteps.to_f32())
    };
    Trial {
        plan: None,
        outputs: outputs.to_vec(),
        initial: Vec::new(),
        job: Job::Host(Box::new(async move |context: &Context| {
            build(context, &outputs).await.map(|found| length.store(found, Ordering::Relaxed))
        })),
        verify: Box::new(verify),
    }
}
