//! `values = a·bᵀ`, by keeping the stored entries of dense tiles.

use serde::Serialize;
use std::cell::LazyCell;
use std::fmt;
use wgsparse_gpu::{Call, Planner, QUAD_LANES, QUAD_SIDE, Result, Scratch, Shader, Tensor};

use super::count_tiles;
use super::rounds::Rounds;
use crate::csr::sizes::{Pieces, Sizes};
use crate::parts::gemm::{CORES, MainLoop, Operands, Product, Tiling, has_direct_loops};
use crate::parts::long_sums::longest_matrix_sum;

/// A tile, its subgroups and its loop, with an H200's microseconds: for a round and for each step of a round on a busy core,
/// and for the whole tile on an idle one, besides its steps.
const MENU: [([usize; 3], usize, MainLoop, [f64; 3]); 3] = [
    ([128, 256, 64], 4, MainLoop::Stationary, [0.55, 0.0, 13.0]),
    ([128, 256, 64], 8, MainLoop::Direct, [2.6, 0.68, 12.0]),
    ([64, 128, 64], 4, MainLoop::Direct, [0.85, 0.22, 7.0]),
];
/// The microseconds of a step on an idle core, which are those of its loads.
const IDLE_STEP_TIME: f64 = 0.7;
const MOST_THREAD_ITEMS: usize = 4;

#[derive(Clone, Copy, Serialize)]
pub(crate) struct SddmmTile {
    #[serde(skip)]
    pub(super) tiling: Tiling,
    /// The pairs of entries that a thread keeps at once.
    thread_items: usize,
}

/// Tuning files store this text.
impl fmt::Display for SddmmTile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, {} entries a thread", self.tiling, 2 * self.thread_items)
    }
}

impl SddmmTile {
    /// The stationary loop finishes a fragment's rows at a time. The direct one has shared memory for half of its own.
    pub(super) fn round_rows(self) -> usize {
        if self.tiling.main_loop == MainLoop::Stationary { QUAD_SIDE } else { self.tiling.block_m / 2 }
    }

    fn operands(self, k: usize) -> Operands {
        let (has_whole_steps, gathered_rows) = (k.is_multiple_of(self.tiling.block_k), self.round_rows());
        Operands { has_whole_steps, gathered_rows, most_k: Some(k), ..Operands::default() }
    }

    /// Those that the pattern and the device allow, each with its microseconds on an H200.
    pub fn suiting(planner: &Planner, Sizes { pattern, batch, k }: Sizes) -> Vec<(Self, f64)> {
        let is_possible = has_direct_loops(planner)
            && k <= longest_matrix_sum(planner.dtype())
            // An entry may have an item to itself.
            && pattern.nnz() <= planner.capabilities().binding_bytes / 8;
        let timed =
            |&(sides, subgroups, main_loop, [round_time, step_time, idle_time]): &(_, _, _, [f64; 3])| {
                let tiling = Tiling::matrix(QUAD_SIDE, sides, [1, subgroups]).with_loop(main_loop);
                let tile = Self { tiling, thread_items: 1 };
                tiling.fits(planner, tile.operands(k)).then_some(())?;
                let rounds: usize =
                    count_tiles(&pattern.sparsity.by_row, [tile.round_rows(), tiling.block_n])?.iter().sum();
                // An eighth more than the mean suffices for most rounds.
                let thread_items =
                    (pattern.nnz() * 9 / 8).div_ceil(2 * rounds.max(1) * subgroups * QUAD_LANES);
                let thread_items = thread_items.next_power_of_two().min(MOST_THREAD_ITEMS);
                let steps = k.div_ceil(tiling.block_k) as f64;
                let busy = (batch * rounds).div_ceil(CORES) as f64 * (round_time + step_time * steps);
                Some((Self { tiling, thread_items }, busy.max(idle_time + IDLE_STEP_TIME * steps)))
            };
        MENU.iter().filter(|_| is_possible).filter_map(timed).collect()
    }
}

pub(crate) struct TiledSddmm {
    product: Product,
    tiles: Scratch,
    starts: Scratch,
    items: Scratch,
}

impl TiledSddmm {
    pub fn plan(
        planner: &mut Planner,
        name: &'static str,
        sizes: Sizes,
        pieces: Pieces,
        tile: SddmmTile,
    ) -> Result<Self> {
        let Sizes { pattern, k, .. } = sizes;
        let shader = Shader::new(name, "csr/sddmm_tiles.wgsl")
            .spanning("a", pieces.of_rows)
            .spanning("b", pieces.of_columns)
            .spanning("values", pieces.values);
        let product = Product::with_tiling(planner, (shader, tile), tile.operands(k), tile.tiling, k)?;
        let rounds = LazyCell::new(|| Rounds::new(&pattern.sparsity.by_row, tile));
        let mut table = |name, words: fn(&Rounds) -> &Vec<u32>| {
            planner.table(&pattern.tables, &format!("{name} of {}", tile.tiling), || words(&rounds).clone())
        };
        Ok(Self {
            product,
            tiles: table("tiles", |rounds| &rounds.tiles)?,
            starts: table("rounds in tiles", |rounds| &rounds.starts)?,
            items: table("items in tiles", |rounds| &rounds.items)?,
        })
    }

    pub fn add(&self, call: &mut Call, a: &Tensor, b: &Tensor, values: &Tensor) -> Result<()> {
        // Each has four words.
        let tiles = self.tiles.cols() / 4;
        call.launch(&self.product.kernel, values.rows() * tiles)
            .bind("tiles", &self.tiles)
            .bind("starts", &self.starts)
            .bind("items", &self.items)
            .bind("a", a)
            .bind("b", b)
            .bind("values", values)
            .param("tiles", tiles)
            .param("m", a.shape()[1])
            .param("n", b.shape()[1])
            .param("k", a.cols())
            .add()
    }
}
