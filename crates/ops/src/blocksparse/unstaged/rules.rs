//! The built-in workers for a product, from sweeps on an H200.
//!
//! A small product gets the smallest tiles, and slices that leave each worker one or two steps: its time is that of
//! fetching its code and of a few dependent loads. A large one gets tiles that ask little of the caches.

use wgsparse_gpu::DType;

use super::Mode;
use crate::parts::gemm::Teams;

/// About the subgroups on matrix units that a large GPU runs at once.
const DEVICE_SUBGROUPS: usize = 2048;
/// The threads of a workgroup, where slices need no more.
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
    /// In `sdd`, whether the blocks lie so close that the staged loop's large tiles have little to waste.
    pub is_clustered: bool,
}

impl Work {
    /// The workers that suit it best, and whether they beat the staged loop.
    pub fn teams(self) -> (Teams, bool) {
        match (self.mode, self.dtype) {
            (Mode::Sdd, DType::F32) => self.sparse_by_fma(),
            (Mode::Sdd, _) => self.sparse_on_matrices(),
            (_, DType::F32) => self.dense_by_fma(),
            _ if self.elements < 1 << 22 => (self.small_dense_on_matrices(), true),
            _ => self.large_dense_on_matrices(),
        }
    }

    /// One worker's tile in up to `slices`, with neighbours down the result to fill a workgroup.
    fn sliced(self, [rows, cols, depth]: [usize; 3], slices: usize) -> Teams {
        let slices = slices.min(self.terms / depth).max(1);
        let one = Teams { slices, ..Teams::single([rows, cols, depth]) };
        Teams { grid: [(THREADS / one.threads(self.dtype)).max(1), 1], ..one }
    }

    fn sparse_on_matrices(self) -> (Teams, bool) {
        // A hundred tiles occupy most cores.
        let area = (self.elements / 128).clamp(16 * 16, 64 * 32);
        let cols = (area / 16).min(self.block).min(32);
        let rows = (area / cols).min(self.column_rows).min(64);
        let subgroups = if rows == 64 && cols == 32 { DEVICE_SUBGROUPS / 2 } else { DEVICE_SUBGROUPS };
        let slices = (subgroups * rows * cols / self.elements).min(16);
        let has_long_slices = self.terms >= 2048 && slices == 16 && cols == 32 && rows <= 32;
        let takes_short_steps = self.terms <= 256 || (rows == 64 && cols == 16) || has_long_slices;
        let depth = if takes_short_steps { 32 } else { 64 }.min(self.terms);
        if slices > 1 {
            let teams = self.sliced([rows, cols, depth], slices);
            return (
                Teams { fetches_ahead: [self.terms > slices * depth && cols > 16, false], ..teams },
                true,
            );
        }
        let teams = match self.block {
            16 => Teams { fetches_ahead: [true; 2], ..Teams::single([rows, 16, depth.min(32)]) },
            32 => Teams { shuffles_loads: true, ..self.sliced([rows, 32, depth.min(32)], 2) },
            _ => Teams { fetches_ahead: [true; 2], ..self.sliced([64, 64, depth.min(32)], 2) },
        };
        (Teams { grid: [2, 1], ..teams }, !self.is_clustered && self.terms >= 256)
    }

    fn sparse_by_fma(self) -> (Teams, bool) {
        let cols = if self.elements < 1 << 15 { 16 } else { self.block.min(32) };
        let depth = if self.terms <= 128 { 4 } else { 8 };
        let slices = if self.terms == 1024 && self.elements < 1 << 15 { 64 } else { 32 };
        (
            self.sliced([4, cols, depth], slices),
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
        let slices = (DEVICE_SUBGROUPS * area / self.elements).clamp(1, 8);
        let deepest = self.block.min(if slices == 1 && area < 32 * 32 { 64 } else { 32 });
        self.sliced([area / cols, cols, (self.terms / slices).clamp(16, deepest)], slices)
    }

    fn large_dense_on_matrices(self) -> (Teams, bool) {
        let (is_long, is_huge) = (self.terms > 128, self.elements > 1 << 22);
        let plain = |tile, grid, band| Teams { grid, band, ..Teams::single(tile) };
        let shuffling = |tile, grid, band| Teams { shuffles_loads: true, ..plain(tile, grid, band) };
        // Fetching ahead takes registers, and so pays only where more workers would not fit or find no work.
        let ahead = |teams, fetches_ahead| Teams { fetches_ahead, ..teams };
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
            elements if elements <= 1 << 16 => self.sliced([4, (cols / 4).max(16), 4], 16),
            elements if elements < 1 << 20 => {
                self.sliced([4, cols, if self.terms <= 32 { 4 } else { 8 }], if is_short { 4 } else { 8 })
            }
            elements if elements < 1 << 22 && is_short => self.sliced([8, cols, 8], 2),
            elements if elements < 1 << 22 => self.sliced([4, cols, self.block.min(32) / 2], 4),
            _ if self.mode == Mode::Dsd => {
                Teams { band: 4, fetches_ahead: [false, true], ..self.sliced([16, cols, 4], 1) }
            }
            _ => Teams { grid: [4, 4], ..Teams::single([16, cols.min(32), 4]) },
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
    let Teams { rows, cols, depth, slices, grid: [down, across], band, fetches_ahead: [left, right], .. } =
        teams;
    [
        Teams { rows: rows / 2, ..teams },
        Teams { rows: rows * 2, ..teams },
        Teams { cols: cols / 2, ..teams },
        Teams { cols: cols * 2, ..teams },
        Teams { depth: depth / 2, ..teams },
        Teams { depth: depth * 2, ..teams },
        Teams { slices: slices.div_ceil(2), ..teams },
        Teams { slices: slices * 2, ..teams },
        Teams { grid: [across, down], ..teams },
        Teams { band: if band == 1 { 4 } else { 1 }, ..teams },
        Teams { fetches_ahead: [!left, right], ..teams },
        Teams { fetches_ahead: [left, !right], ..teams },
        Teams { shuffles_loads: !teams.shuffles_loads, ..teams },
    ]
    .into_iter()
}
