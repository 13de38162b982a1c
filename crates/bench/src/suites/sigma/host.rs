//! The baseline: the schedule built on the host, with vector instructions and on all cores.

use rayon::prelude::*;
use wgsparse_ops::sigma_schedule::Grid;

/// The points of one task, which stay in its core's cache. A schedule of one task wakes no thread.
const BLOCK: usize = 1 << 15;

/// Keeps its memory from one schedule to the next.
#[derive(Default)]
pub struct HostSchedule {
    /// Each block's distinct values, at its start.
    blocks: Vec<f32>,
    pub sigmas: Vec<f32>,
    pub timesteps: Vec<f32>,
}

impl HostSchedule {
    pub fn build(&mut self, grid: &Grid) {
        self.blocks.resize(grid.steps, 0.0);
        let blocks = self.blocks.par_chunks_mut(BLOCK).enumerate();
        let distinct: Vec<&[f32]> =
            blocks.map(|(block, values)| distinct(grid, block * BLOCK, values)).collect();

        let length = distinct.iter().map(|values| values.len()).sum();
        self.sigmas.resize(length, 0.0);
        self.timesteps.resize(length, 0.0);
        let mut rest = [&mut self.sigmas[..], &mut self.timesteps[..]];
        let mut take =
            |count| rest.each_mut().map(|rest| rest.split_off_mut(..count).expect("they were counted"));
        let tasks: Vec<_> = distinct.into_iter().map(|values| (values, take(values.len()))).collect();
        tasks.into_par_iter().for_each(|(values, [sigmas, timesteps])| {
            sigmas.copy_from_slice(values);
            timesteps.iter_mut().zip(values).for_each(|(timestep, sigma)| *timestep = 1.0 - sigma);
        });
        self.timesteps.pop();
    }
}

/// Fills `values` with σ from point `first` on.
fn fill(grid: &Grid, first: usize, values: &mut [f32]) {
    let sigma = |base: f32| grid.shift * base / (1.0 + grid.shift_minus_one * base);
    let (early, late) = values.split_at_mut((grid.steps / 2).saturating_sub(first).min(values.len()));
    // Signed 32-bit indices convert four at a time.
    let (first, remaining) = (first as i32, grid.steps as i32 - 1 - (first + early.len()) as i32);
    for (offset, value) in early.iter_mut().enumerate() {
        // Exact in f64, so the one rounding needs no fma instruction.
        *value = sigma((1.0 - f64::from(grid.spacing) * f64::from(first + offset as i32)) as f32);
    }
    for (offset, value) in late.iter_mut().enumerate() {
        *value = sigma(grid.spacing * (remaining - offset as i32) as f32);
    }
}

/// The σ from point `first` on that differ from the one before, in the front of `values`.
fn distinct<'a>(grid: &Grid, first: usize, values: &'a mut [f32]) -> &'a [f32] {
    fill(grid, first, values);
    let mut before = [f32::NAN];
    if first > 0 {
        fill(grid, first - 1, &mut before);
    }
    let [mut before] = before;
    // Most blocks have no repeat, and this test has no branch to keep it from vector instructions.
    if !values.iter().zip(&values[1..]).fold(values[0] == before, |any, (a, b)| any | (a == b)) {
        return values;
    }
    let mut kept = 0;
    for index in 0..values.len() {
        let value = values[index];
        values[kept] = value;
        kept += usize::from(value.to_bits() != before.to_bits());
        before = value;
    }
    &values[..kept]
}
