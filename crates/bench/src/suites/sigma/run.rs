//! `wgsparse run sigma-schedule`.

use bytemuck::cast_slice;
use std::sync::Arc;
use wgsparse_gpu::{DType, HostTensor, Result, with};
use wgsparse_ops::sigma_schedule::{Config, Grid, SigmaKernels};
use wgsparse_reference::Sources;
use wgsparse_reference::sigma_schedule::Schedule;

use crate::run::{Command, Inputs, Job, Lookalike, Operation, Truth};

pub const COMMANDS: &[Command] = &[Command::of::<Flags>(
    "sigma-schedule",
    &[],
    &[
        ("sigmas", "[M] in f32"),
        ("timesteps", "[M - 1] in f32"),
        ("num_model_evals", "[1], which holds M - 1"),
    ],
)];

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
    fn lookalikes(&self) -> &'static [Lookalike] {
        &[]
    }

    fn job(&self, _: &dyn Inputs) -> Result<Job> {
        let grid = Grid::new(self.steps, self.shift)?;
        let sources = Sources::new().with_number("steps", grid.steps as f64).with_number("shift", self.shift);
        let job = Job::with_truth::<SigmaKernels>(&Config::new(grid.steps), sources, move |config, _, _| {
            Ok(Truth { expected: Vec::new(), exact: reference(config, &grid)? })
        });
        Ok(with!(job?, finish = Some(Arc::new(|outputs| trim(outputs)))))
    }
}

/// The tensors have room for every step, and the schedule may be shorter.
fn trim(outputs: &mut [(&str, HostTensor)]) -> Result<()> {
    let evals = outputs[2].1.to_i32()[0] as usize;
    for ((_, tensor), length) in outputs.iter_mut().zip([evals + 1, evals]) {
        *tensor = HostTensor::from_bytes(DType::F32, &[length], tensor.bytes()[..4 * length].to_vec())?;
    }
    Ok(())
}

/// The outputs as the GPU leaves them, with zeros after the schedule.
fn reference(config: &Config, grid: &Grid) -> Result<Vec<(&'static str, HostTensor)>> {
    let Schedule { sigmas, timesteps } = Schedule::new(grid);
    let evals = [timesteps.len() as i32];
    let contents: [&[u8]; 3] = [cast_slice(&sigmas), cast_slice(&timesteps), cast_slice(&evals)];
    let padded = config.tensors(grid.steps).into_iter().zip(contents).map(|(spec, contents)| {
        let mut bytes = contents.to_vec();
        bytes.resize(spec.shape[0] * spec.dtype.size(), 0);
        Ok((spec.name, HostTensor::from_bytes(spec.dtype, &spec.shape, bytes)?))
    });
    padded.collect()
}
