//! The shape of a kernel's tile, and what it needs of a device.

use serde::Serialize;
use std::fmt;
use wgsparse_gpu::{Capabilities, DType, QUAD_LANES, QUAD_SIDE};

use super::role::Role;
use super::schedule::Fill;

/// The threads of these kernels that a large GPU holds at once.
const BUSY_THREADS: usize = 1 << 15;
const WAVES: usize = 2;
/// Up to this many steps of merging subgroups take less time than the dispatch that would reduce their splits.
const MOST_UNSPLIT_STEPS: usize = 4;
const CHUNK_BYTES: usize = 16;
/// The 16-bit elements of a chunk.
const PER_CHUNK: usize = 8;

/// How a kernel multiplies, and how its columns get there (`shaders/attention/mma` and `load`).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(into = "&str")]
pub(super) enum MainLoop {
    Fma,
    /// Matrix units without element access. The scores pass through shared memory, as the columns do.
    SmemScores,
    /// Matrix units with the quad layout. The columns pass through shared memory, or go straight into fragments.
    Smem,
    Direct,
}

impl From<MainLoop> for &str {
    fn from(main_loop: MainLoop) -> Self {
        match main_loop {
            MainLoop::Fma => "fma",
            MainLoop::SmemScores => "smem scores",
            MainLoop::Smem => "smem",
            MainLoop::Direct => "direct",
        }
    }
}

/// All counts are powers of two.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Tiling {
    pub main_loop: MainLoop,
    /// The rows of a tile.
    pub block_m: usize,
    /// Those that share the rows on matrix units. With [`MainLoop::Direct`] each has a tile or a split of its own.
    pub subgroups: usize,
    /// The columns of one step.
    pub block_n: usize,
    /// How many times over the splits of the tiles are to fill the GPU.
    pub waves: usize,
    /// Whether the subgroups of [`MainLoop::Direct`] split the columns of one tile, and merge their sums.
    pub merges: bool,
    /// Whether [`MainLoop::SmemScores`] leaves the rows in shared memory, and [`MainLoop::Fma`] keeps its loops rolled.
    pub saves_registers: bool,
}

impl Tiling {
    pub fn fma(block_m: usize, block_n: usize) -> Self {
        Self {
            main_loop: MainLoop::Fma,
            block_m,
            subgroups: 1,
            block_n,
            waves: WAVES,
            merges: false,
            saves_registers: false,
        }
    }

    pub fn smem_scores(block_m: usize, subgroups: usize, block_n: usize) -> Self {
        Self { main_loop: MainLoop::SmemScores, subgroups, ..Self::fma(block_m, block_n) }
    }

    pub fn direct(subgroups: usize, block_n: usize) -> Self {
        Self { main_loop: MainLoop::Direct, subgroups, ..Self::fma(QUAD_SIDE, block_n) }
    }

    /// A tile may have fewer rows than a fragment, so that the subgroups' sums fit shared memory.
    pub fn merging(block_m: usize, subgroups: usize, block_n: usize) -> Self {
        Self { block_m, waves: 1, merges: true, ..Self::direct(subgroups, block_n) }
    }

    pub fn smem(block_m: usize, subgroups: usize, block_n: usize) -> Self {
        Self { main_loop: MainLoop::Smem, subgroups, ..Self::fma(block_m, block_n) }
    }

    pub fn has_scores_in_registers(self) -> bool {
        matches!(self.main_loop, MainLoop::Smem | MainLoop::Direct)
    }

    pub fn tile_subgroups(self) -> usize {
        if self.main_loop == MainLoop::Direct { 1 } else { self.subgroups }
    }

    fn tile_threads(self, capabilities: &Capabilities) -> usize {
        match self.main_loop {
            MainLoop::Fma => self.block_m / 4 * (self.block_n / 4),
            _ => {
                self.tile_subgroups()
                    * self.subgroup_splits()
                    * capabilities.matrix_lanes().map_or(1, |lanes| *lanes.end())
            }
        }
    }

    pub fn workgroup_tiles(self) -> usize {
        self.subgroups / self.tile_subgroups() / self.subgroup_splits()
    }

    pub fn subgroup_splits(self) -> usize {
        if self.merges { self.subgroups } else { 1 }
    }

    pub fn threads(self, capabilities: &Capabilities) -> usize {
        self.workgroup_tiles() * self.tile_threads(capabilities)
    }

    pub fn fill(self, capabilities: &Capabilities) -> Fill {
        let items = self.waves * BUSY_THREADS / self.tile_threads(capabilities).max(QUAD_LANES);
        let one_step = self.subgroups * self.block_n;
        match self.merges {
            true => Fill { items, shortest_split: one_step, longest_unsplit: MOST_UNSPLIT_STEPS * one_step },
            false => Fill::of(items),
        }
    }

    /// The elements of a result that are summed: the head size, rounded up.
    pub fn padded_head(self, head_size: usize) -> usize {
        head_size.next_multiple_of(match self.main_loop {
            MainLoop::Fma => PER_CHUNK,
            MainLoop::SmemScores => self.block_n,
            MainLoop::Smem => 2 * QUAD_SIDE,
            MainLoop::Direct => 4 * QUAD_SIDE,
        })
    }

    /// Whether the rows become fragments through shared memory, which pays for two fragments of narrow rows.
    pub fn loads_rows_from_smem(self, head_size: usize) -> bool {
        self.main_loop == MainLoop::Smem && self.block_m > self.subgroups * QUAD_SIDE && head_size <= 64
    }

    /// What the operands need of shared memory.
    pub fn smem_chunks(self, role: Role, head_size: usize) -> usize {
        let Self { block_m, block_n, .. } = self;
        let chunks = |rows: usize, elements: usize| rows * (elements / PER_CHUNK + 1);
        let cols = 2 * chunks(block_n, self.padded_head(head_size));
        match self.main_loop {
            // A step's weights, or 16 elements of each row and column, in f32.
            MainLoop::Fma if block_m > 8 => (block_m * block_n).max(16 * (block_m + block_n)) / 4,
            MainLoop::Fma => block_m * block_n / 4,
            MainLoop::SmemScores if self.saves_registers => {
                let rows = role.row_tensors().len() * chunks(block_m, self.padded_head(head_size));
                cols + rows + chunks(block_m, block_n)
            }
            MainLoop::SmemScores => cols + chunks(block_m, block_n),
            MainLoop::Smem if self.loads_rows_from_smem(head_size) => {
                cols.max(chunks(block_m, 2 * QUAD_SIDE))
            }
            MainLoop::Smem => cols,
            MainLoop::Direct => 0,
        }
    }

    pub fn fits(self, capabilities: &Capabilities, role: Role, head_size: usize) -> bool {
        let has_smem_scores = self.main_loop == MainLoop::SmemScores;
        let scores = if has_smem_scores { self.block_m * (self.block_n / 4 + 1) } else { 0 };
        let merged = if self.merges { self.subgroups * self.block_m * (head_size / 4 + 1) } else { 0 };
        // The columns' statistics and a vote take the rest.
        let chunks = self.smem_chunks(role, head_size) + scores + merged + self.block_n / 2 + 2;
        self.threads(capabilities) <= capabilities.workgroup_threads
            && chunks * CHUNK_BYTES <= capabilities.workgroup_bytes
    }

    /// How often a kernel may pass over its columns. `forward.wgsl` does so once more for matrix units to keep hidden
    /// NaN out, and once more for sums that overflow.
    pub fn most_passes(self, role: Role, dtype: DType) -> usize {
        let repeats = usize::from(self.main_loop != MainLoop::Fma) + usize::from(dtype != DType::F16);
        if role == Role::Forward { 1 + repeats } else { 1 }
    }
}

/// Tuning files store this text.
impl fmt::Display for Tiling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { main_loop, block_m, subgroups, block_n, waves, merges, saves_registers } = *self;
        write!(f, "{} {block_m}x{block_n}", <&str>::from(main_loop))?;
        let options = [
            (subgroups > 1, format!("{subgroups} subgroups")),
            (merges, "merging".into()),
            (saves_registers, "saving registers".into()),
            (waves != WAVES, format!("fill {waves}")),
        ];
        options.into_iter().filter(|(applies, _)| *applies).try_for_each(|(_, words)| write!(f, ", {words}"))
    }
}
