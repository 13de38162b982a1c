//! The built-in teams for a product, from sweeps on an H200.
//!
//! A small product gets the smallest tiles, and splits that leave each team one or two steps: its time is that of
//! fetching its code and of a few dependent loads. A large one gets tiles that ask little of the caches.

use wgsparse_gpu::DType;

use super::Mode;
use crate::parts::gemm::Teams;

/// About the subgroups on matrix units that a large GPU runs at once.
const DEVICE_SUBGROUPS: usize = 2048;
/// The threads of a workgroup, where splits need no more.
const THREADS: usize = 128;

/// What the choice depends on. The counts are powers of two.
#[derive(Clone, Copy)]
pub(super) struct Work {
    pub mode: Mode,
    pub dtype: DType,
    pub block: usize,
    /// Of the result, over the whole batch.
    pub elements: usize,
    /// In the longest sum.
    pub terms: usize,
    /// In `sdd`, the rows that a typical block column stores.
    pub column_rows: usize,
    /// In `sdd`, whether the blocks lie so close that the loop through shared memory's large tiles have little to waste.
    pub is_clustered: bool,
}

impl Work {
    /// The teams that suit it best, and whether they beat the loop through shared memory.
    pub fn teams(self) -> (Teams, bool) {
        match (self.mode, self.dtype) {
            (Mode::Sdd, DType::F32) => self.sparse_by_fma(),
            (Mode::Sdd, _) => self.sparse_on_matrices(),
            (_, DType::F32) => self.dense_by_fma(),
            _ if self.elements < 1 << 22 => (self.small_dense_on_matrices(), true),
            _ => self.large_dense_on_matrices(),
        }
    }

    /// One team's tile in up to `split_k` splits, with neighbours down the result to fill a workgroup.
    fn with_splits(self, [rows, cols, block_k]: [usize; 3], split_k: usize) -> Teams {
        let split_k = split_k.min(self.terms / block_k).max(1);
        let one = Teams { split_k, ..Teams::single([rows, cols, block_k]) };
        Teams { tiles: [(THREADS / one.threads(self.dtype)).max(1), 1], ..one }
    }

    fn sparse_on_matrices(self) -> (Teams, bool) {
        // A hundred tiles occupy most cores.
        let area = (self.elements / 128).clamp(16 * 16, 64 * 32);
        let cols = (area / 16).min(self.block).min(32);
        let rows = (area / cols).min(self.column_rows).min(64);
        let subgroups = if rows == 64 && cols == 32 { DEVICE_SUBGROUPS / 2 } else { DEVICE_SUBGROUPS };
        let split_k = (subgroups * rows * cols / self.elements).min(16);
        let has_long_splits = self.terms >= 2048 && split_k == 16 && cols == 32 && rows <= 32;
        let takes_short_steps = self.terms <= 256 || (rows == 64 && cols == 16) || has_long_splits;
        let block_k = if takes_short_steps { 32 } else { 64 }.min(self.terms);
        if split_k > 1 {
            let teams = self.with_splits([rows, cols, block_k], split_k);
            return (
                Teams { prefetches: [self.terms > split_k * block_k && cols > 16, false], ..teams },
                true,
            );
        }
        let teams = match self.block {
            16 => Teams { prefetches: [true; 2], ..Teams::single([rows, 16, block_k.min(32)]) },
            32 => Teams { shuffles_loads: true, ..self.with_splits([rows, 32, block_k.min(32)], 2) },
            _ => Teams { prefetches: [true; 2], ..self.with_splits([64, 64, block_k.min(32)], 2) },
        };
        (Teams { tiles: [2, 1], ..teams }, !self.is_clustered && self.terms >= 256)
    }

    fn sparse_by_fma(self) -> (Teams, bool) {
        let cols = if self.elements < 1 << 15 { 16 } else { self.block.min(32) };
        let block_k = if self.terms <= 128 { 4 } else { 8 };
        let split_k = if self.terms == 1024 && self.elements < 1 << 15 { 64 } else { 32 };
        (
            self.with_splits([4, cols, block_k], split_k),
            self.elements.saturating_mul(self.terms) <= if cols == 16 { 1 << 28 } else { 1 << 27 },
        )
    }

    fn small_dense_on_matrices(self) -> Teams {
        let area = match self.elements {
            elements if elements <= 1 << 16 => 16 * 16,
            elements if elements < 1 << 20 || self.terms <= 64 => 16 * 32,
            _ => 32 * 32,
        };
        let (tallest, widest) = if self.mode == Mode::Dsd { (self.block, 64) } else { (64, self.block) };
        let cols = (area / 16).min(32).max(area / tallest).min(widest);
        let split_k = (DEVICE_SUBGROUPS * area / self.elements).clamp(1, 8);
        let longest_step = self.block.min(if split_k == 1 && area < 32 * 32 { 64 } else { 32 });
        self.with_splits([area / cols, cols, (self.terms / split_k).clamp(16, longest_step)], split_k)
    }

    fn large_dense_on_matrices(self) -> (Teams, bool) {
        let (is_long, is_huge) = (self.terms > 128, self.elements > 1 << 22);
        let plain = |tile, tiles, swizzle| Teams { tiles, swizzle, ..Teams::single(tile) };
        let shuffling = |tile, tiles, swizzle| Teams { shuffles_loads: true, ..plain(tile, tiles, swizzle) };
        // Prefetching takes registers, and so pays only where more teams would not fit or find no work.
        let ahead = |teams, prefetches| Teams { prefetches, ..teams };
        let teams = match (self.mode, self.block, is_long, is_huge) {
            (Mode::Dsd, 16, false, _) => plain([16, if is_huge { 64 } else { 32 }, 16], [1, 4], 1),
            (Mode::Dsd, 16, true, false) => ahead(shuffling([16, 64, 16], [1, 4], 4), [true, true]),
            (Mode::Dsd, 16, true, true) => shuffling([16, 64, 16], [1, 4], 1),
            (Mode::Dsd, 32, true, false) => ahead(plain([32, 32, 32], [1, 4], 16), [false, true]),
            (Mode::Dsd, 32, ..) => shuffling([32, 64, 32], [1, 4], 4),
            (Mode::Dsd, _, false, _) => plain([64, 32, 32], [1, 2], 16),
            (Mode::Dsd, _, true, false) => ahead(plain([64, 32, 64], [1, 4], 16), [false, true]),
            (Mode::Dsd, _, true, true) => ahead(plain([64, 64, 32], [1, 4], 4), [false, true]),
            (_, 16 | 32, false, _) => plain([64, self.block, self.block], [1, 4], 1),
            (_, 16, true, _) => {
                ahead(plain([64, 16, 16], if is_huge { [1, 16] } else { [2, 2] }, 4), [true, false])
            }
            (_, 32, true, _) => shuffling([64, 32, 32], [4, 1], 4),
            (_, _, false, _) => plain([64, 32, 32], [2, 2], 4),
            (_, _, true, _) => shuffling([64, 32, 32], [2, 2], 16),
        };
        (teams, self.block <= 32 || !is_long || (self.block == 64 && (is_huge || self.mode == Mode::Dsd)))
    }

    fn dense_by_fma(self) -> (Teams, bool) {
        let cols = if self.mode == Mode::Dsd { 128 } else { self.block.min(64) };
        let is_short = self.terms <= 64;
        let teams = match self.elements {
            elements if elements <= 1 << 16 => self.with_splits([4, (cols / 4).max(16), 4], 16),
            elements if elements < 1 << 20 => self
                .with_splits([4, cols, if self.terms <= 32 { 4 } else { 8 }], if is_short { 4 } else { 8 }),
            elements if elements < 1 << 22 && is_short => self.with_splits([8, cols, 8], 2),
            elements if elements < 1 << 22 => self.with_splits([4, cols, self.block.min(32) / 2], 4),
            _ if self.mode == Mode::Dsd => Teams {
                swizzle: 4,
                prefetches: [false, self.terms > 16],
                ..self.with_splits([16, cols, 4], 1)
            },
            _ => Teams { tiles: [4, 4], ..Teams::single([16, cols.min(32), 4]) },
        };
        (teams, self.elements < 1 << 22 || is_short)
    }

    /// All that [`Work::teams`] gives for this mode, type and block, where it wins.
    pub fn all_teams(self) -> impl Iterator<Item = Teams> {
        let powers = |bits: std::ops::RangeInclusive<u32>| bits.map(|bits| 1usize << bits);
        let sizes =
            powers(8..=24).flat_map(move |elements| powers(4..=12).map(move |terms| (elements, terms)));
        let works = sizes.flat_map(move |(elements, terms)| {
            powers(4..=6).map(move |rows| Self {
                elements,
                terms,
                column_rows: rows.max(self.block),
                is_clustered: false,
                ..self
            })
        });
        let possible = works.filter(|work| work.mode == Mode::Sdd || work.terms >= work.block);
        possible.map(Self::teams).filter_map(|(teams, wins)| wins.then_some(teams))
    }
}

/// Those that differ from `teams` in one respect, for `tune`.
pub(super) fn neighbours(teams: Teams) -> impl Iterator<Item = Teams> {
    let Teams {
        block_m,
        block_n,
        block_k,
        split_k,
        tiles: [down, across],
        swizzle,
        prefetches: [left, right],
        ..
    } = teams;
    [
        Teams { block_m: block_m / 2, ..teams },
        Teams { block_m: block_m * 2, ..teams },
        Teams { block_n: block_n / 2, ..teams },
        Teams { block_n: block_n * 2, ..teams },
        Teams { block_k: block_k / 2, ..teams },
        Teams { block_k: block_k * 2, ..teams },
        Teams { split_k: split_k.div_ceil(2), ..teams },
        Teams { split_k: split_k * 2, ..teams },
        Teams { tiles: [across, down], ..teams },
        Teams { swizzle: if swizzle == 1 { 4 } else { 1 }, ..teams },
        Teams { prefetches: [!left, right], ..teams },
        Teams { prefetches: [left, !right], ..teams },
        Teams { shuffles_loads: !teams.shuffles_loads, ..teams },
    ]
    .into_iter()
}
