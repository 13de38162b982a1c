//! How the teams of `shaders/csr/spmm.wgsl` share out a product.

use serde::Serialize;
use std::fmt;
use wgsparse_gpu::{DType, Planner, Reachable};

use super::sizes::{DEVICE_THREADS, Sizes};
use crate::parts::gemm::coarse;
use crate::parts::team::Team;

const MOST_SLICES: usize = 4;
/// The entries that one slice sums: enough to repay a partial sum, and few enough not to finish long after the others.
const SLICE_ENTRIES: [usize; 3] = [64, 256, 8192];

#[derive(Clone, Copy, Serialize)]
pub(super) struct Gather {
    /// The lanes side by side, and the chunks of each.
    pub across: usize,
    pub chunks: usize,
    /// The parts of a team that take groups of entries in turn.
    pub slices: usize,
    pub group: usize,
    /// Whether a group's indices and values are loaded four at a time.
    is_aligned: bool,
}

/// Tuning files store this text.
impl fmt::Display for Gather {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { across, chunks, slices, group, .. } = self;
        write!(f, "{slices}x{across} lanes of {chunks} chunks, {group} entries at a time")
    }
}

impl Gather {
    pub fn choose(planner: &mut Planner, sizes: Sizes, transposed: bool) -> Self {
        let (dtype, lines) = (planner.dtype(), sizes.pattern.sparsity.lines(transposed));
        let row_chunks = sizes.k.div_ceil(dtype.per_chunk());
        let across = Team::covering(row_chunks, Team::SUBGROUP_LANES).lanes;
        // Compilation is most of a software driver's time.
        if planner.capabilities().software {
            return Self { across, chunks: 1, slices: 1, group: 1, is_aligned: false };
        }
        let shaped = |across, chunks, slices| {
            let group = if dtype != DType::F32 && chunks == 1 { 8 } else { 4 };
            Self { across, chunks, slices, group, is_aligned: !transposed }
        };
        let (count, typical) = (sizes.batch * lines.occupied(), lines.typical());
        let chunks = if row_chunks > across && typical >= 32 { 2 } else { 1 };
        let threads = coarse(count * row_chunks.div_ceil(chunks));
        let wanted = if dtype == DType::F32 && chunks == 1 { 2 * DEVICE_THREADS } else { DEVICE_THREADS };
        let built_in =
            shaped(across, chunks, (wanted / threads).min(coarse(typical) / 8).clamp(1, MOST_SLICES));

        let choices: Vec<_> = [1, 2]
            .into_iter()
            .flat_map(|chunks| [1, 2, MOST_SLICES].map(|slices| shaped(across, chunks, slices)))
            .collect();
        let narrower = [1, 2].map(|chunks| shaped(across.div_ceil(2), chunks, built_in.slices));
        let regrouped = Self { group: if built_in.group == 4 { 8 } else { 4 }, ..built_in };
        let candidates: Vec<_> = choices.iter().copied().chain(narrower).chain([regrouped]).collect();
        let kind = if transposed { "column" } else { "row" };
        let class = format!("csr spmm {}x{} {kind}={}", coarse(count), coarse(sizes.k), coarse(typical));
        let reachable = Reachable { family: format!("csr spmm {kind} {dtype}"), choices };
        planner.choose_by_rules(class, built_in, reachable, candidates)
    }

    pub fn team(self) -> Team {
        Team::covering(self.across * self.slices, Team::MOST_LANES)
    }

    /// The most entries that one team sums. Typical lines stay whole unless that would leave the device idle.
    pub fn segment_length(self, sizes: Sizes, dtype: DType, transposed: bool) -> usize {
        let [least, usual, most] = SLICE_ENTRIES;
        let typical = sizes.pattern.sparsity.lines(transposed).typical() / self.slices;
        let lanes = sizes.batch * sizes.k.div_ceil(dtype.per_chunk() * self.chunks);
        let even_share = sizes.pattern.nnz().saturating_mul(lanes) / DEVICE_THREADS;
        let entries = usual.max(2 * typical).min(even_share.saturating_mul(2)).clamp(least, most);
        entries.next_power_of_two() * self.slices
    }
}
