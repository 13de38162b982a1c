//! The sigma schedule. Its roundings are part of its definition, so this reference works in f32.

use wgsparse_ops::sigma_schedule::Grid;

use super::{Accuracy, Failure, Verdict};

pub struct Schedule {
    pub sigmas: Vec<f32>,
    pub timesteps: Vec<f32>,
}

impl Schedule {
    pub fn new(&Grid { steps, spacing, shift, shift_minus_one }: &Grid) -> Self {
        let sigma = |i: usize| {
            let base = match i < steps / 2 {
                true => (-spacing).mul_add(i as f32, 1.0),
                false => spacing * (steps - 1 - i) as f32,
            };
            shift * base / (1.0 + shift_minus_one * base)
        };
        let mut sigmas: Vec<f32> = (0..steps).map(sigma).collect();
        sigmas.dedup();
        let timesteps = sigmas[..sigmas.len() - 1].iter().map(|sigma| 1.0 - sigma).collect();
        Self { sigmas, timesteps }
    }

    /// Compares every bit of a schedule of `length` sigmas. What follows it in either slice must be zero.
    pub fn verify(&self, length: usize, sigmas: &[f32], timesteps: &[f32]) -> Verdict {
        if length != self.sigmas.len() || sigmas.len() < length || timesteps.len() + 1 < length {
            let problem = format!("the schedule has {length} sigmas, but should have {}", self.sigmas.len());
            return Err(Failure::Wrong(problem));
        }
        for (name, results, exact) in
            [("sigmas", sigmas, &self.sigmas), ("timesteps", timesteps, &self.timesteps)]
        {
            let mut pairs = results.iter().zip(exact.iter().chain(std::iter::repeat(&0.0))).enumerate();
            if let Some((index, (result, value))) = pairs.find(|(_, (a, b))| a.to_bits() != b.to_bits()) {
                return Err(Failure::Wrong(format!(
                    "`{name}` at {index} is {result:e}, but should be {value:e}"
                )));
            }
        }
        Ok(Accuracy {
            relative_error: 0.0,
            bound: Some(0.0),
            elements: (sigmas.len() + timesteps.len()) as u64,
        })
    }
}
