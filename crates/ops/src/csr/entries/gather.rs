//! How the teams of `shaders/csr/spmm.wgsl` share out a product.

use serde::Serialize;
use std::fmt;
use wgsparse_gpu::{DType, Planner, Reachable};

use crate::csr::sizes::{DEVICE_THREADS, Sizes};
use crate::parts::gemm::coarse;
use crate::parts::team::Team;

const MOST_SPLITS: usize = 4;
/// The entries that one split sums: enough to repay a partial sum, and few enough not to finish long after the others.
const SPLIT_ENTRIES: [usize; 3] = [64, 256, 8192];

#[derive(Clone, Copy, Serialize)]
pub(super) struct Gather {
    /// The lanes that cover a tile of columns, and the chunks of each.
    pub tile_lanes: usize,
    pub lane_chunks: usize,
    /// How many such sets of lanes share a segment's entries.
    pub splits: usize,
    /// The entries that a set takes in one trip.
    pub step_entries: usize,
    /// Whether indices and values are loaded four at a time.
    is_aligned: bool,
}

/// Tuning files store this text.
impl fmt::Display for Gather {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { tile_lanes, lane_chunks, splits, step_entries, .. } = self;
        write!(f, "{splits}x{tile_lanes} lanes of {lane_chunks} chunks, {step_entries} entries at a time")
    }
}

impl Gather {
    pub fn choose(planner: &mut Planner, sizes: Sizes, transposed: bool) -> Self {
        let (dtype, lines) = (planner.dtype(), sizes.pattern.sparsity.lines(transposed));
        let row_chunks = sizes.k.div_ceil(dtype.per_chunk());
        let tile_lanes = Team::covering(row_chunks, Team::SUBGROUP_LANES).lanes;
        // Compilation is most of a software driver's time.
        if planner.capabilities().software {
            return Self { tile_lanes, lane_chunks: 1, splits: 1, step_entries: 1, is_aligned: false };
        }
        let shaped = |tile_lanes, lane_chunks, splits| {
            let step_entries = if dtype != DType::F32 && lane_chunks == 1 { 8 } else { 4 };
            Self { tile_lanes, lane_chunks, splits, step_entries, is_aligned: !transposed }
        };
        let (count, typical) = (sizes.batch * lines.occupied(), lines.typical());
        let lane_chunks = if row_chunks > tile_lanes && typical >= 32 { 2 } else { 1 };
        let threads = coarse(count * row_chunks.div_ceil(lane_chunks));
        let wanted =
            if dtype == DType::F32 && lane_chunks == 1 { 2 * DEVICE_THREADS } else { DEVICE_THREADS };
        let built_in = shaped(
            tile_lanes,
            lane_chunks,
            (wanted / threads).min(coarse(typical) / 8).clamp(1, MOST_SPLITS),
        );

        let choices: Vec<_> = [1, 2]
            .into_iter()
            .flat_map(|lane_chunks| [1, 2, MOST_SPLITS].map(|splits| shaped(tile_lanes, lane_chunks, splits)))
            .collect();
        let narrower = [1, 2].map(|lane_chunks| shaped(tile_lanes.div_ceil(2), lane_chunks, built_in.splits));
        let other_step = Self { step_entries: if built_in.step_entries == 4 { 8 } else { 4 }, ..built_in };
        let candidates: Vec<_> = choices.iter().copied().chain(narrower).chain([other_step]).collect();
        let kind = if transposed { "column" } else { "row" };
        let class = format!("csr spmm {}x{} {kind}={}", coarse(count), coarse(sizes.k), coarse(typical));
        let reachable = Reachable { family: format!("csr spmm {kind} {dtype}"), choices };
        planner.choose_by_rules(class, built_in, reachable, candidates)
    }

    pub fn team(self) -> Team {
        Team::covering(self.tile_lanes * self.splits, Team::MOST_LANES)
    }

    /// The most entries that one team sums. Typical lines stay whole unless that would leave the device idle.
    pub fn segment_length(self, sizes: Sizes, dtype: DType, transposed: bool) -> usize {
        let [least, usual, most] = SPLIT_ENTRIES;
        let typical = sizes.pattern.sparsity.lines(transposed).typical() / self.splits;
        let lanes = sizes.batch * sizes.k.div_ceil(dtype.per_chunk() * self.lane_chunks);
        let even_share = sizes.pattern.nnz().saturating_mul(lanes) / DEVICE_THREADS;
        let entries = usual.max(2 * typical).min(even_share.saturating_mul(2)).clamp(least, most);
        entries.next_power_of_two() * self.splits
    }
}
