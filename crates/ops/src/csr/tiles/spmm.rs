//! `c = S·b` or `c = Sᵀ·b`, with the entries expanded into fragments.

use serde::Serialize;
use std::cell::LazyCell;
use std::fmt;
use wgsparse_gpu::{Call, Kernel, Planner, QUAD_LANES, QUAD_SIDE, Result, Scratch, Shader, Tensor};

use super::count_tiles;
use super::steps::{MOST_OFFSET, PLACE_BITS, STEPS_AHEAD, Steps, has_repeats};
use crate::csr::sizes::{Pieces, Sizes};
use crate::parts::gemm::{CORES, has_direct_loops};
use crate::parts::long_sums::{Promotion, longest_matrix_sum};

/// The columns of a subgroup.
const STRIP: usize = 64;
/// A panel's lines, its strips and its splits, with an H200's microseconds for a step.
const MENU: [([usize; 3], f64); 3] = [([64, 2, 4], 1.0), ([32, 1, 8], 0.85), ([64, 4, 2], 1.2)];
/// The microseconds that a workgroup takes besides its steps.
const TILE_TIME: f64 = 7.0;
/// The menu's tallest panel.
const MOST_LINES: usize = 64;
const MOST_ITEM_LOADS: usize = 4;

#[derive(Clone, Copy, Serialize)]
pub(crate) struct SpmmTile {
    pub(super) block_m: usize,
    strips: usize,
    pub(super) split_k: usize,
    /// A thread scatters two entries in each step for each of these.
    item_loads: usize,
}

/// Tuning files store this text.
impl fmt::Display for SpmmTile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { block_m, strips, split_k, item_loads } = self;
        write!(f, "{block_m}x{}, split-K {split_k}, {} entries a thread", strips * STRIP, 2 * item_loads)
    }
}

impl SpmmTile {
    fn threads(self) -> usize {
        QUAD_LANES * self.strips * self.split_k
    }

    pub(super) fn step_slices(self) -> usize {
        2 * self.split_k
    }

    pub(super) fn step_items(self) -> usize {
        2 * self.item_loads * self.threads()
    }

    fn col_tiles(self, k: usize) -> usize {
        k.div_ceil(self.strips * STRIP)
    }

    /// Those that the pattern and the device allow, each with its microseconds on an H200.
    pub fn suiting(
        planner: &Planner,
        Sizes { pattern, batch, k }: Sizes,
        transposed: bool,
    ) -> Vec<(Self, f64)> {
        let (capabilities, rows, lines) =
            (planner.capabilities(), &pattern.sparsity.by_row, pattern.sparsity.lines(transposed));
        let is_possible = has_direct_loops(planner)
            && pattern.shape()[usize::from(!transposed)] >= QUAD_SIDE
            && lines.longest() <= longest_matrix_sum(planner.dtype())
            // Then the entries of a slice are never too far apart for one step.
            && rows.longest() <= MOST_OFFSET / MOST_LINES;
        let timed = |&([block_m, strips, split_k], step_time): &([usize; 3], f64)| {
            let slices = count_tiles(lines, [block_m, QUAD_SIDE])?;
            let all_slices = slices.iter().sum::<usize>().max(1);
            let item_loads =
                pattern.nnz().div_ceil(all_slices * QUAD_LANES * strips).clamp(1, MOST_ITEM_LOADS);
            let tile = Self { block_m, strips, split_k, item_loads };
            let steps = |panel: usize| {
                let ends =
                    [panel, panel + 1].map(|panel| lines.starts[lines.count().min(panel * block_m)] as usize);
                slices[panel]
                    .div_ceil(tile.step_slices())
                    .max((ends[1] - ends[0]).div_ceil(tile.step_items()))
            };
            let times = || (0..slices.len()).map(|panel| TILE_TIME + step_time * steps(panel) as f64);
            let waves = (batch * tile.col_tiles(k) * slices.len()).div_ceil(CORES);
            let spread = waves as f64 * times().sum::<f64>() / slices.len().max(1) as f64;
            let most_steps = all_slices + pattern.nnz() / tile.step_items() + STEPS_AHEAD;
            let fits = tile.threads() <= capabilities.workgroup_threads
                && 3 * tile.step_slices() * block_m * QUAD_SIDE * planner.dtype().size()
                    <= capabilities.workgroup_bytes
                && most_steps <= capabilities.binding_bytes / 4 / tile.step_items();
            fits.then(|| (tile, times().fold(spread, f64::max)))
        };
        let mut tiles: Vec<_> = MENU.iter().filter(|_| is_possible).filter_map(timed).collect();
        if !tiles.is_empty() && has_repeats(rows) {
            tiles.clear();
        }
        tiles
    }
}

pub(crate) struct TiledSpmm {
    kernel: Kernel,
    tile: SpmmTile,
    tables: Vec<(&'static str, Scratch)>,
}

/// The compile-time parameters of `shaders/csr/spmm_tiles.wgsl`.
#[derive(Serialize)]
struct Constants {
    #[serde(flatten)]
    tile: SpmmTile,
    threads: usize,
    mma_size: usize,
    place_bits: usize,
    is_transposed: bool,
    /// Of a line that is summed again.
    #[serde(flatten)]
    promotion: Promotion,
}

impl TiledSpmm {
    pub fn plan(
        planner: &mut Planner,
        name: &'static str,
        sizes: Sizes,
        pieces: Pieces,
        transposed: bool,
        tile: SpmmTile,
    ) -> Result<Self> {
        let (pattern, [b_pieces, c_pieces]) = (sizes.pattern, pieces.of_spmm(transposed));
        let lines = pattern.sparsity.lines(transposed);
        let shader = Shader::new(name, "csr/spmm_tiles.wgsl")
            .constants(Constants {
                tile,
                threads: tile.threads(),
                mma_size: QUAD_SIDE,
                place_bits: PLACE_BITS,
                is_transposed: transposed,
                promotion: Promotion::of(planner.dtype(), lines.longest(), 1),
            })
            .spanning("values", pieces.values)
            .spanning("b", b_pieces)
            .spanning("c", c_pieces)
            .detail(tile);
        let kernel = planner.kernel(shader)?;

        let (steps, kind) = (
            LazyCell::new(|| Steps::new(lines, pattern.shape()[usize::from(!transposed)], tile)),
            if transposed { "columns" } else { "rows" },
        );
        let mut table = |slot, words: &dyn Fn() -> Vec<u32>| {
            planner
                .table(&pattern.tables, &format!("{slot} of the {kind} in tiles of {tile}"), words)
                .map(|table| (slot, table))
        };
        let mut tables = vec![
            table("panels", &|| steps.panels.clone())?,
            table("slices", &|| steps.slices.clone())?,
            table("items", &|| steps.items.clone())?,
            (
                "starts",
                planner.table(&pattern.tables, &format!("starts of the {kind}"), || lines.starts.clone())?,
            ),
            ("indices", pattern.indices_table(planner, transposed)?),
        ];
        if transposed {
            tables.push(("entries", pattern.entries_table(planner)?));
        }
        Ok(Self { kernel, tile, tables })
    }

    pub fn add(&self, call: &mut Call, values: &Tensor, b: &Tensor, c: &Tensor) -> Result<()> {
        let (batch, lines, k) = (c.shape()[0], c.shape()[1], c.cols());
        let (panels, col_tiles) = (lines.div_ceil(self.tile.block_m), self.tile.col_tiles(k));
        let launch = call.launch(&self.kernel, batch * col_tiles * panels);
        self.tables
            .iter()
            .fold(launch, |launch, (slot, table)| launch.bind(slot, table))
            .bind("values", values)
            .bind("b", b)
            .bind("c", c)
            .param("panels", panels)
            .param("col_tiles", col_tiles)
            .param("lines", lines)
            .param("n", b.shape()[1])
            .param("k", k)
            .add()
    }
}
