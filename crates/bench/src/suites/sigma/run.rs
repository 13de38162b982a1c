//! `wgsparse run sigma-schedule`.

use wgsparse_formats::files::Inputs;
use wgsparse_gpu::{Context, DType, HostTensor, Result};
use wgsparse_ops::sigma_schedule::{Config, Grid, SigmaKernels};
use wgsparse_reference::Sources;
use wgsparse_reference::sigma_schedule::Schedule;

use crate::run::{Command, Job, Lookalike, Operation, Outputs};

pub const COMMANDS: &[Command] = &[Command::of::<Flags>("sigma-schedule")];

/// The sigma schedule of MiniMax H3, bit for bit
#[derive(clap::Args)]
struct Flags {
    /// The points of the grid, from 2 to 16777216
    #[arg(long, value_name = "N", allow_hyphen_values = true)]
    steps: i128,
    /// The shift, from 1e-4 to 1e30
    #[arg(long, allow_hyphen_values = true)]
    shift: f64,
}

impl Operation for Flags {
    fn input_names(&self) -> &'static [&'static str] {
        &[]
    }

    fn lookalikes(&self) -> &'static [Lookalike] {
        &[]
    }

    fn run(&self, _: &Inputs, context: Option<&Context>) -> Result<Outputs> {
        let grid = Grid::new(self.steps, self.shift)?;
        let sources = Sources::new().with_number("steps", grid.steps as f64).with_number("shift", self.shift);
        let mut outputs =
            Job::<SigmaKernels>::new(&Config::new(grid.steps), sources)?.run(context, || reference(&grid))?;
        // The tensors have room for every step, and the schedule may be shorter.
        let evals = outputs.tensors[2].1.to_i32()[0] as usize;
        for ((_, tensor), length) in outputs.tensors.iter_mut().zip([evals + 1, evals]) {
            *tensor = HostTensor::from_bytes(
                DType::F32,
                &[length],
                tensor.bytes().iter().take(4 * length).copied().collect(),
            )?;
        }
        Ok(outputs)
    }
}

fn reference(grid: &Grid) -> Result<Outputs> {
    let Schedule { sigmas, timesteps } = Schedule::new(grid);
    let list = |values: &[f32]| {
        HostTensor::from_bytes(DType::F32, &[values.len()], bytemuck::cast_slice(values).to_vec())
    };
    let evals = HostTensor::from_i32(&[1], &[timesteps.len() as i32])?;
    let names = Config::new(grid.steps).tensors(grid.steps).into_iter().map(|spec| spec.name);
    Ok(Outputs { tensors: names.zip([list(&sigmas)?, list(&timesteps)?, evals]).collect(), plan: None })
}
