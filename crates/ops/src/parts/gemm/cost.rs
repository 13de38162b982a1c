//! A model of a product's time on a large GPU, by which the built-in rules rank tilings.
//!
//! It counts the cycles of one core. No API reports a GPU's cores or bandwidths, so the constants describe an
//! NVIDIA H200. Only the ranking matters, and `tune` corrects it for other devices.

use super::geometry::{BlockM, Geometry};
use super::{Problem, Staging};

pub(super) const CORES: usize = 132;
const CORE_REGISTERS: usize = 1 << 16;
/// What a thread needs besides its sums and its prefetched chunks.
const OTHER_REGISTERS: usize = 40;

/// What a core does in a cycle: multiply-adds, and bytes of shared memory and of the device's memory.
const MATRIX_RATE: f64 = 1280.0;
const FMA_RATE: f64 = 128.0;
const STAGE_RATE: f64 = 128.0;
const MEMORY_RATE: f64 = 18.0;

// The rest are fitted to the times of the menu's tilings on the suites' products.
const CACHE_RATE: f64 = 35.0;
/// What each run of a panel costs the L2 cache beyond its own bytes.
const RUN_BYTES: usize = 96;
const RESULTS_PER_CYCLE: f64 = 2.3;
/// The cycles that a workgroup waits in each step, and at its start and end.
const STEP_WAIT: f64 = 1500.0;
const TILE_WAIT: f64 = 5900.0;
/// What is left of a step's wait where the loop holds fragments or loads them directly.
const UNHIDDEN: f64 = 0.75;

/// Ragged products: a share of them, and their rows as a multiple of the mean.
const RAGGED_ROWS: [(f64, f64); 3] = [(0.4, 0.25), (0.5, 1.0), (0.1, 4.0)];

/// The cycles of one dispatch, on a device whose cores have `workgroup_bytes` for all their workgroups.
pub(super) fn cycles(geometry: &Geometry, problem: Problem, workgroup_bytes: usize) -> f64 {
    let resident = resident_workgroups(geometry, workgroup_bytes);
    let shares = if problem.ragged_to.is_some() { &RAGGED_ROWS[..] } else { &[(1.0, 1.0)] };
    let of_share = |&(share, factor): &(f64, f64)| {
        let rows = ((problem.rows as f64 * factor) as usize).max(1);
        share * even_cycles(geometry, Problem { rows, ..problem }, resident)
    };
    shares.iter().map(of_share).sum()
}

/// How many workgroups share a core, and so hide each other's waits.
fn resident_workgroups(geometry: &Geometry, workgroup_bytes: usize) -> usize {
    let Geometry { tiling, threads, .. } = *geometry;
    let sums = tiling.rows * geometry.width() / threads;
    let registers = sums + geometry.height_for(tiling.rows).prefetched_words() + OTHER_REGISTERS;
    (CORE_REGISTERS / (registers * threads)).min(workgroup_bytes / geometry.workgroup_bytes()).max(1)
}

/// For products that all have `problem.rows` rows. Times that overlap are joined by `hypot`: the larger counts
/// in full, and the smaller less and less.
fn even_cycles(geometry: &Geometry, problem: Problem, resident: usize) -> f64 {
    let (tiling, operands) = (geometry.tiling, geometry.operands);
    let height = geometry.height_for(problem.rows);
    let steps = (problem.depth.div_ceil(height.depth) * operands.sum_parts()) as f64;
    let busy =
        steps * step_cycles(geometry, height) + (height.rows * geometry.width()) as f64 / RESULTS_PER_CYCLE;
    let waiting =
        steps * STEP_WAIT * if tiling.staging == Staging::Plain { 1.0 } else { UNHIDDEN } + TILE_WAIT;

    // The busiest core sets the time, which is how a last, partly filled wave shows.
    let tiles = problem.tiles(tiling).div_ceil(CORES);
    let on_cores = tiles as f64 * busy.hypot((busy + waiting) / tiles.min(resident) as f64);

    let [rows, cols, depth] = [problem.rows, problem.cols, problem.depth].map(|size| size as f64);
    let elements = (rows + cols * operands.results() as f64) * depth + rows * cols;
    let bytes = problem.count as f64 * elements * geometry.dtype.size() as f64;
    on_cores.hypot(bytes / CORES as f64 / MEMORY_RATE)
}

/// One step's work for the multipliers, shared memory and the L2 cache.
fn step_cycles(geometry: &Geometry, height: &BlockM) -> f64 {
    let (tiling, width) = (geometry.tiling, geometry.width());
    let ([down, across], &BlockM { rows, depth, .. }) = (tiling.grid, height);
    let staged_width = if tiling.staging == Staging::Direct { 0 } else { width };
    let (written, read) = (rows + staged_width, rows * across + staged_width * down);
    let (rate, stage_bytes) = match tiling.fragment {
        Some(_) => (MATRIX_RATE, 2 * (written + read)),
        // Shared memory holds f32, and threads read it in pairs.
        None => (FMA_RATE, 4 * written + 2 * read),
    };

    let runs = |lines, is_transposed| if is_transposed { depth } else { lines };
    let runs = runs(rows, geometry.operands.left_transposed)
        + runs(tiling.cols, geometry.operands.right_transposed) * geometry.operands.results();
    let cache_bytes = (rows + width) * depth * geometry.dtype.size() + runs * RUN_BYTES;

    let multiplying = (rows * width * depth) as f64 / rate;
    multiplying.hypot((stage_bytes * depth) as f64 / STAGE_RATE).hypot(cache_bytes as f64 / CACHE_RATE)
}
