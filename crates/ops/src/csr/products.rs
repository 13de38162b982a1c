//! The two products that the operators and their gradients are made of, and the path that each takes.

use std::fmt::{self, Display};
use wgsparse_gpu::{Call, DType, Planner, Reachable, Result, Tensor};

use super::blocks::BlockProduct;
use super::entries::{EntrySddmm, EntrySpmm};
use super::sizes::{Pieces, Sizes};
use super::tiles::{SddmmTile, SpmmTile, TiledSddmm, TiledSpmm};
use crate::blocksparse::Mode;
use crate::parts::gemm::coarse;

/// The multiply-adds that an H200 does entry by entry in a microsecond, and those that finding an entry is worth.
const ENTRY_RATE: f64 = 7.5e6;
const ENTRY_OVERHEAD: usize = 32;
/// The microseconds that its chain of dependent loads takes besides.
const ENTRY_LATENCY: f64 = 4.0;
/// With fewer multiply-adds or columns, moving the entries into blocks costs more than it saves.
const LEAST_BLOCK_WORK: usize = 1 << 23;
const LEAST_BLOCK_K: usize = 16;
/// In f32, the block-sparse kernel for `a·bᵀ` takes an H200 30 µs even for a few blocks.
const LEAST_SAMPLED_F32_WORK: usize = 1 << 26;

#[derive(Clone, Copy)]
enum Path<Tile> {
    Entries,
    Tiles(Tile),
    Blocks,
}

/// Tuning files store this text.
impl<Tile: Display> Display for Path<Tile> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Entries => f.write_str("entries"),
            Self::Tiles(tile) => write!(f, "tiles of {tile}"),
            Self::Blocks => f.write_str("blocks"),
        }
    }
}

impl<Tile: Display + Copy> Path<Tile> {
    /// `tiles` are those that suit the pattern and the device, each with the microseconds that it would take.
    fn choose(
        planner: &mut Planner,
        product: &str,
        sizes: Sizes,
        tiles: Vec<(Tile, f64)>,
        least_block_work: usize,
    ) -> Self {
        let Sizes { pattern, batch, k } = sizes;
        let (entries, has_blocks) = (batch * pattern.nnz(), pattern.layout().is_some());
        if entries == 0 || k == 0 || (tiles.is_empty() && !has_blocks) {
            return Self::Entries;
        }
        let by_entries =
            (Self::Entries, ENTRY_LATENCY + entries as f64 * (k + ENTRY_OVERHEAD) as f64 / ENTRY_RATE);
        let timed: Vec<_> =
            tiles.into_iter().map(|(tile, time)| (Self::Tiles(tile), time)).chain([by_entries]).collect();
        let built_in = match has_blocks && k >= LEAST_BLOCK_K && entries.saturating_mul(k) >= least_block_work
        {
            true => Self::Blocks,
            false => timed
                .iter()
                .min_by(|one, other| one.1.total_cmp(&other.1))
                .map_or(Self::Entries, |best| best.0),
        };
        let choices: Vec<_> =
            timed.into_iter().map(|(path, _)| path).chain(has_blocks.then_some(Self::Blocks)).collect();
        let [m, n] = pattern.shape().map(coarse);
        let class = format!("csr {product} path {}x{} of {m}x{n}", coarse(entries), coarse(k));
        let reachable =
            Reachable { family: format!("csr {product} path {}", planner.dtype()), choices: choices.clone() };
        planner.choose_by_rules(class, built_in, reachable, choices)
    }
}

/// `c = S·b` or `c = Sᵀ·b`, where S is the pattern with its values: `spmm`, and the dense gradients.
#[expect(clippy::large_enum_variant, reason = "a plan holds at most two")]
pub(super) enum SparseProduct {
    Entries(EntrySpmm),
    Tiles(TiledSpmm),
    Blocks(BlockProduct),
}

impl SparseProduct {
    pub fn plan(
        planner: &mut Planner,
        name: &'static str,
        sizes: Sizes,
        pieces: Pieces,
        transposed: bool,
    ) -> Result<Self> {
        let tiles = SpmmTile::suiting(planner, sizes, transposed);
        match Path::choose(
            planner,
            if transposed { "spmm column" } else { "spmm row" },
            sizes,
            tiles,
            LEAST_BLOCK_WORK,
        ) {
            Path::Entries => EntrySpmm::plan(planner, name, sizes, pieces, transposed).map(Self::Entries),
            Path::Tiles(tile) => {
                TiledSpmm::plan(planner, name, sizes, pieces, transposed, tile).map(Self::Tiles)
            }
            Path::Blocks => {
                BlockProduct::plan(planner, name, sizes, pieces, Mode::Dsd, transposed).map(Self::Blocks)
            }
        }
    }

    pub fn add(&self, call: &mut Call, values: &Tensor, b: &Tensor, c: &Tensor) -> Result<()> {
        match self {
            Self::Entries(product) => product.add(call, values, b, c),
            Self::Tiles(product) => product.add(call, values, b, c),
            Self::Blocks(product) => product.add_spmm(call, values, b, c),
        }
    }
}

/// `values = a·bᵀ` at the stored entries: `sddmm`, and the gradient of `spmm`'s values.
#[expect(clippy::large_enum_variant, reason = "a plan holds at most two")]
pub(super) enum SampledProduct {
    Entries(EntrySddmm),
    Tiles(TiledSddmm),
    Blocks(BlockProduct),
}

impl SampledProduct {
    pub fn plan(planner: &mut Planner, name: &'static str, sizes: Sizes, pieces: Pieces) -> Result<Self> {
        let tiles = SddmmTile::suiting(planner, sizes);
        let least_block_work =
            if planner.dtype() == DType::F32 { LEAST_SAMPLED_F32_WORK } else { LEAST_BLOCK_WORK };
        match Path::choose(planner, "sddmm", sizes, tiles, least_block_work) {
            Path::Entries => EntrySddmm::plan(planner, name, sizes, pieces).map(Self::Entries),
            Path::Tiles(tile) => TiledSddmm::plan(planner, name, sizes, pieces, tile).map(Self::Tiles),
            Path::Blocks => {
                BlockProduct::plan(planner, name, sizes, pieces, Mode::Sdd, false).map(Self::Blocks)
            }
        }
    }

    pub fn add(&self, call: &mut Call, a: &Tensor, b: &Tensor, values: &Tensor) -> Result<()> {
        match self {
            Self::Entries(product) => product.add(call, a, b, values),
            Self::Tiles(product) => product.add(call, a, b, values),
            Self::Blocks(product) => product.add_sddmm(call, a, b, values),
        }
    }
}
