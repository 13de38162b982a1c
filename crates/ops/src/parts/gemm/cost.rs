//! A model of a product's time on a large GPU, by which the built-in rules rank tilings.
//!
//! It counts the cycles of one core. No API reports a GPU's cores or bandwidths, so the constants describe an
//! NVIDIA H200. Only the ranking matters, and `tune` corrects it for other devices.

use super::geometry::{Geometry, Shape, TALL};
use super::{MainLoop, Problem};

pub(crate) const CORES: usize = 132;
const CORE_REGISTERS: usize = 1 << 16;
/// What a thread needs besides its accumulators and its prefetched chunks.
const OTHER_REGISTERS: usize = 40;

/// What a core does in a cycle: multiply-adds, and bytes of shared memory and of the device's memory.
const MATRIX_RATE: f64 = 1280.0;
const FMA_RATE: f64 = 128.0;
const SMEM_RATE: f64 = 128.0;
const MEMORY_RATE: f64 = 18.0;

// The rest are fitted to the times of the menu's tilings on the suites' products.
const CACHE_RATE: f64 = 35.0;
/// What each row of an operand's tile costs the L2 cache beyond its own bytes.
const ROW_BYTES: usize = 96;
const RESULTS_PER_CYCLE: f64 = 2.3;
/// The cycles that a workgroup waits in each step, and at its start and end.
const STEP_WAIT: f64 = 1500.0;
const TILE_WAIT: f64 = 5900.0;
/// What is left of a step's wait in the loops that load an operand directly.
const UNHIDDEN: f64 = 0.75;
/// Where the direct loop transposes its right operand: the factor on the time of a tile that is not the tallest, and that on
/// the tallest one's if the left operand is MN-major too.
const TRANSPOSING_SHORT: f64 = 1.3;
const TRANSPOSING_BOTH: f64 = 0.8;

/// Ragged products: a share of them, and their rows as a multiple of the mean.
const RAGGED_ROWS: [(f64, f64); 3] = [(0.4, 0.25), (0.5, 1.0), (0.1, 4.0)];

/// The cycles of one dispatch, on a device whose cores have `workgroup_bytes` for all their workgroups.
pub(super) fn cycles(geometry: &Geometry, problem: Problem, workgroup_bytes: usize) -> f64 {
    let resident = resident_workgroups(geometry, workgroup_bytes);
    let shares = if problem.ragged_to.is_some() { &RAGGED_ROWS[..] } else { &[(1.0, 1.0)] };
    let of_share = |&(share, factor): &(f64, f64)| {
        let m = ((problem.m as f64 * factor) as usize).max(1);
        share * even_cycles(geometry, Problem { m, ..problem }, resident)
    };
    shares.iter().map(of_share).sum::<f64>() * transposing_factor(geometry)
}

fn transposing_factor(&Geometry { tiling, operands, .. }: &Geometry) -> f64 {
    match tiling.main_loop {
        MainLoop::Direct if operands.right_mn_major && tiling.block_m <= TALL => TRANSPOSING_SHORT,
        MainLoop::Direct if operands.left_mn_major => TRANSPOSING_BOTH,
        _ => 1.0,
    }
}

/// How many workgroups share a core, and so hide each other's waits.
fn resident_workgroups(geometry: &Geometry, workgroup_bytes: usize) -> usize {
    let Geometry { tiling, threads, .. } = *geometry;
    let prefetched = geometry.shape_for(tiling.block_m).prefetched_words;
    let registers = geometry.accumulators() / threads + prefetched + OTHER_REGISTERS;
    (CORE_REGISTERS / (registers * threads)).min(workgroup_bytes / geometry.workgroup_bytes().max(1)).max(1)
}

/// For products that all have `problem.m` rows. Times that overlap are combined by `hypot`: the larger counts
/// in full, and the smaller less and less.
fn even_cycles(geometry: &Geometry, problem: Problem, resident: usize) -> f64 {
    let (tiling, operands) = (geometry.tiling, geometry.operands);
    let mut shape = geometry.shape_for(problem.m);
    if let (MainLoop::Stationary, Some(side)) = (tiling.main_loop, tiling.mma_size) {
        shape.m = shape.m.min(problem.m.next_multiple_of(side));
    }
    let steps = (problem.k.div_ceil(shape.k) * operands.sum_parts()) as f64;
    let busy = steps * step_cycles(geometry, shape) + (shape.m * geometry.width()) as f64 / RESULTS_PER_CYCLE;
    let unhidden = match tiling.main_loop {
        MainLoop::Smem => 1.0,
        MainLoop::Direct | MainLoop::DirectLeft => UNHIDDEN,
        MainLoop::Stationary | MainLoop::Skinny => 0.0,
    };
    let waiting = steps * STEP_WAIT * unhidden + TILE_WAIT;

    // The busiest core sets the time, which is how a last, partly filled wave shows.
    let tiles = problem.tiles(tiling).div_ceil(CORES);
    let on_cores = tiles as f64 * busy.hypot((busy + waiting) / tiles.min(resident) as f64);

    let [m, n, k] = [problem.m, problem.n, problem.k].map(|size| size as f64);
    let elements = (m + n * operands.rights() as f64) * k + m * n;
    let bytes = problem.count as f64 * elements * geometry.dtype.size() as f64;
    on_cores.hypot(bytes / CORES as f64 / MEMORY_RATE)
}

/// One step's work for the multipliers, shared memory and the L2 cache.
fn step_cycles(geometry: &Geometry, Shape { m, k, .. }: Shape) -> f64 {
    let (tiling, operands, width) = (geometry.tiling, geometry.operands, geometry.width());
    let [down, across] = tiling.subgroups;
    let [smem_m, smem_n] = match tiling.main_loop {
        MainLoop::Smem => [m, width],
        MainLoop::Direct => [m, 0],
        MainLoop::DirectLeft => [0, width],
        MainLoop::Stationary | MainLoop::Skinny => [0, 0],
    };
    let (written, read) = (smem_m + smem_n, smem_m * across + smem_n * down);
    let (rate, smem_bytes) = match tiling.mma_size {
        Some(_) => (MATRIX_RATE, 2 * (written + read)),
        // Shared memory holds f32, and threads read it in pairs.
        None => (FMA_RATE, 4 * written + 2 * read),
    };

    let rows = |mn, is_mn_major| if is_mn_major { k } else { mn };
    let rows =
        rows(m, operands.left_mn_major) + rows(tiling.block_n, operands.right_mn_major) * operands.rights();
    let cache_bytes = (m + width) * k * geometry.dtype.size() + rows * ROW_BYTES;

    let multiplying = (m * width * k) as f64 / rate;
    multiplying.hypot((smem_bytes * k) as f64 / SMEM_RATE).hypot(cache_bytes as f64 / CACHE_RATE)
}
