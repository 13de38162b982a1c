//! `wgsparse run sigma-schedule`.

use super::{Operation, Outputs};
use crate::resident::Placed;
use wgsparse_formats::files::Inputs;
use wgsparse_gpu::{Context, DType, HostTensor, Plan, Result};
use wgsparse_ops::sigma_schedule::{Config, Grid, SigmaSchedule, Tensors};
use wgsparse_reference::sigma_schedule::Schedule;

#[derive(clap::Args)]
pub struct Flags {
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

    fn run(&self, _: &Inputs, context: Option<&Context>) -> Result<Outputs> {
        let grid = Grid::new(self.steps, self.shift)?;
        let Some(mut context) = context else {
            let Schedule { sigmas, timesteps } = Schedule::new(&grid);
            return outputs(
                sigmas.len(),
                bytemuck::cast_slice(&sigmas),
                bytemuck::cast_slice(&timesteps),
                None,
            );
        };
        let config = Config::new(grid.steps);
        let schedule = SigmaSchedule::new(context, &config)?;
        let placed = Placed::new(&mut context, config.tensors(grid.steps), &[])?;
        let [sigmas, timesteps, num_model_evals] = placed.named(["sigmas", "timesteps", "num_model_evals"]);
        let length = schedule.run(&Tensors { sigmas, timesteps, num_model_evals }, grid.steps, self.shift)?;
        let (sigmas, timesteps) = (context.download(sigmas)?, context.download(timesteps)?);
        outputs(length, &sigmas.bytes(), &timesteps.bytes(), Some(schedule.plan().clone()))
    }
}

/// Cuts the tensors to a schedule of `length` sigmas.
fn outputs(length: usize, sigmas: &[u8], timesteps: &[u8], plan: Option<Plan>) -> Result<Outputs> {
    let cut = |bytes: &[u8], length| {
        HostTensor::from_bytes(DType::F32, &[length], bytes[..bytes.len().min(4 * length)].to_vec())
    };
    let tensors = vec![
        ("sigmas", cut(sigmas, length)?),
        ("timesteps", cut(timesteps, length - 1)?),
        ("num_model_evals", HostTensor::from_i32(&[1], &[(length - 1) as i32])?),
    ];
    Ok(Outputs { tensors, plan })
}
