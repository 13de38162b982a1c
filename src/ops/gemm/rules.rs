//! The built-in choice of a tiling, and the candidates that tuning tries beside it.
//!
//! The rules see only shapes and capabilities, and are fitted to an NVIDIA H200. There the workgroups on a core
//! share what one may have, 48 KiB. So a tile either stays small enough for several to hide each other's
//! latency, or runs alone with many subgroups.

use std::fmt::Display;

use super::{Operands, Staging, Tiling};
use crate::gpu::{Capabilities, Planner};
use crate::{DType, Error, Result};

/// With fewer workgroups than this, smaller tiles fill a large GPU better.
const ENOUGH_WORKGROUPS: usize = 256;

/// The typical size of a kernel's products.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Problem {
    pub rows: usize,
    pub cols: usize,
    pub depth: usize,
    /// Products of that size in one dispatch.
    pub count: usize,
    /// Set when the rows differ between the products: the fewest rows that a tile is to be multiplied as.
    pub ragged_to: Option<usize>,
}

impl Problem {
    pub fn new([rows, cols, depth]: [usize; 3], count: usize) -> Self {
        Self { rows, cols, depth, count, ragged_to: None }
    }

    pub fn ragged_to(self, rows: usize) -> Self {
        Self { ragged_to: Some(rows), ..self }
    }

    fn coarse(self) -> Self {
        let [rows, cols, depth, count] = [self.rows, self.cols, self.depth, self.count].map(coarse);
        Self { rows, cols, depth, count, ..self }
    }

    fn workgroups(&self, rows: usize, cols: usize) -> usize {
        self.count.saturating_mul(self.rows.div_ceil(rows) * self.cols.div_ceil(cols))
    }
}

/// Rounds to a power of two, so that one tuned choice serves the sizes near it.
pub(crate) fn coarse(size: usize) -> usize {
    (size - size / 4).min(1 << 24).next_power_of_two()
}

/// Prints the shape class.
impl Display for Problem {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { rows, cols, depth, count, .. } = self.coarse();
        write!(f, "{count}x{rows}x{cols}x{depth}")
    }
}

impl Tiling {
    pub fn choose(
        planner: &mut Planner,
        class: impl Display,
        operands: Operands,
        problem: Problem,
    ) -> Result<Self> {
        let problem = problem.coarse();
        let rules = Rules { capabilities: planner.capabilities(), dtype: planner.dtype(), operands, problem };
        let built_in = match rules.capabilities.software {
            true => rules.for_software(32),
            false => rules.measured_best().map_or_else(|| rules.fitted(rules.preferred_tile()), Ok)?,
        };
        let class = format!("{class} {} {problem}", operands.orientation());
        let candidates = rules.neighbours(built_in);
        Ok(planner.choose(class, built_in, candidates))
    }

    /// For a kernel with rules of its own: `preferred`, shrunk until it fits, unless tuning chose among `others`.
    pub fn choose_among(
        planner: &mut Planner,
        class: impl Display,
        operands: Operands,
        preferred: [usize; 3],
        others: impl IntoIterator<Item = [usize; 3]>,
    ) -> Result<Self> {
        let problem = Problem::new(preferred, 1);
        let rules = Rules { capabilities: planner.capabilities(), dtype: planner.dtype(), operands, problem };
        let built_in = rules.fitted(preferred)?;
        let mut candidates: Vec<_> =
            rules.arrangements(preferred).take(if rules.capabilities.software { 1 } else { 3 }).collect();
        candidates.extend(others.into_iter().filter_map(|tile| rules.arrangements(tile).next()));
        Ok(planner.choose(class, built_in, candidates))
    }
}

struct Rules<'a> {
    capabilities: &'a Capabilities,
    dtype: DType,
    operands: Operands,
    problem: Problem,
}

impl Rules<'_> {
    fn fragment(&self) -> Option<usize> {
        self.capabilities.fragment_for(self.dtype).ok()
    }

    fn fitted(&self, [mut rows, mut cols, mut depth]: [usize; 3]) -> Result<Tiling> {
        // A device with less room than the rules assume gets a shallower tile, then a smaller one.
        loop {
            if let Some(tiling) = self.arrangements([rows, cols, depth]).next() {
                return Ok(tiling);
            }
            match (depth > if self.fragment().is_some() { 32 } else { 16 }, rows.max(cols) > 16) {
                (true, _) => depth /= 2,
                (false, true) if rows > cols => rows /= 2,
                (false, true) => cols /= 2,
                (false, false) if depth > 8 => depth /= 2,
                (false, false) => return Err(Error::Unsupported("no tile fits this device's limits".into())),
            }
        }
    }

    /// Compiling is most of a software driver's time, and grows with the loads and stores of a thread.
    /// So every problem shares one small tile that is spread over many threads.
    fn for_software(&self, cols: usize) -> Tiling {
        match self.fragment() {
            Some(side) => Tiling::matrix(side, [2 * side, cols, 2 * side], [2, cols / side]),
            None if self.operands.left_transposed => Tiling::fma([32, cols, 8], 4),
            None => Tiling::fma([16, cols, 8], 2),
        }
    }

    /// The tiling that was fastest on this kind of problem, if it fits and gives enough workgroups.
    fn measured_best(&self) -> Option<Tiling> {
        let side = self.fragment()?;
        let Problem { rows, cols, depth, ragged_to, .. } = self.problem;
        let results = self.operands.results();
        let (width, is_ragged) = (cols * results, ragged_to.is_some());
        // A tile's width counts both results.
        let tiling = |[rows, width, depth]: [usize; 3], grid, staging, least_workgroups| {
            let tiling = Tiling::matrix(side, [rows, width / results, depth], grid).staged(staging);
            self.adapted(tiling).filter(|_| self.problem.workgroups(rows, tiling.cols) >= least_workgroups)
        };
        let plain = |tile, grid| tiling(tile, grid, Staging::PLAIN, ENOUGH_WORKGROUPS);
        let widest = |least_workgroups| tiling([128, 192, 64], [2, 4], Staging::HOLDING, least_workgroups);
        match () {
            // Storing is most of the work.
            () if depth <= 64 && width >= 128 && rows >= 64 => plain([64, 128, 16], [1, 4]),
            // Gathering the rows is.
            () if (32..=64).contains(&width) && rows >= 4 * width => plain([4 * width, width, 64], [4, 2]),
            () if width < 128 => None,
            // Reading the right operand is. Ragged products are often several times their mean.
            () if is_ragged && rows <= 64 && depth > 4096 => {
                tiling([128, 128, 64], [1, 8], Staging::DEEPENING, ENOUGH_WORKGROUPS)
            }
            () if is_ragged && rows <= 64 => plain([64, 256, 64], [1, 8]),
            () if is_ragged => widest(ENOUGH_WORKGROUPS),
            () if rows <= 64 => plain([rows.max(16), 128, 32], [1, 4]),
            // A workgroup that runs alone idles at its start and end, which only many long sums repay.
            () => widest(8 * ENOUGH_WORKGROUPS)
                .filter(|_| depth >= 2048 && width >= 2048)
                .or_else(|| plain([128, 128, 32], [2, 2])),
        }
    }

    /// The tiling with the short tiles that the problem needs, if it fits.
    fn adapted(&self, tiling: Tiling) -> Option<Tiling> {
        let tiling = self.problem.ragged_to.map_or(tiling, |rows| tiling.shrinking_to(rows));
        tiling.fits(self.capabilities, self.dtype, self.operands).then_some(tiling)
    }

    fn preferred_tile(&self) -> [usize; 3] {
        let Problem { depth, .. } = self.problem;
        // Ragged products are often several times their mean, and short tiles cost little.
        let headroom = if self.problem.ragged_to.is_some() && self.problem.rows < 64 { 2 } else { 1 };
        let mut rows = (self.problem.rows * headroom).clamp(16, 128);
        let mut cols = self.problem.cols.clamp(16, 128 / self.operands.results());
        while self.problem.workgroups(rows, cols) < ENOUGH_WORKGROUPS && rows.max(cols) > 32 {
            *(if rows > cols { &mut rows } else { &mut cols }) /= 2;
        }
        if self.fragment().is_none() {
            return [rows.min(64), cols, 16];
        }
        [rows, cols, depth.clamp(16, if rows * cols <= 32 * 64 { 128 } else { 64 })]
    }

    /// The ways to spread a tile over a workgroup that fit, the usual one first.
    fn arrangements(&self, tile: [usize; 3]) -> impl Iterator<Item = Tiling> {
        let [rows, cols, depth] = tile;
        let width = cols * self.operands.results();
        let tilings: Vec<Tiling> = match self.fragment() {
            Some(side) => {
                let stage_bytes = (rows + width) * (depth + 8) * self.dtype.size();
                let runs_alone = 2 * stage_bytes > self.capabilities.workgroup_bytes;
                let counts = if runs_alone { [8, 16, 4, 2, 1] } else { [4, 8, 2, 1, 16] };
                // A square share for each subgroup reads the least from workgroup memory.
                let squarest = |count: usize| {
                    let grids = [1, 2, 4, 8]
                        .into_iter()
                        .filter(|down| count.is_multiple_of(*down))
                        .map(|down| [down, count / down]);
                    let dividing = grids.filter(|[down, across]| {
                        rows.is_multiple_of(down * side) && cols.is_multiple_of(across * side)
                    });
                    dividing.min_by_key(|[down, across]| rows / down + width / across)
                };
                counts.into_iter().filter_map(squarest).map(|grid| Tiling::matrix(side, tile, grid)).collect()
            }
            None => {
                let usual = if rows * cols >= 64 * 128 && !self.operands.two_results { 8 } else { 4 };
                [usual, 12 - usual].map(|thread_rows| Tiling::fma(tile, thread_rows)).into()
            }
        };
        tilings.into_iter().filter_map(|tiling| self.adapted(tiling))
    }

    /// Tiles of half and twice each side, in their two best arrangements, and the other stagings.
    fn neighbours(&self, centre: Tiling) -> Vec<Tiling> {
        if self.capabilities.software {
            return vec![self.for_software(16)];
        }
        let Problem { rows, cols, depth, ragged_to, .. } = self.problem;
        let near = |size: usize, least: usize, most: usize| {
            [size / 2, size, 2 * size]
                .into_iter()
                .filter(move |&near| near == size || (least..=most).contains(&near))
        };
        let most_rows = if ragged_to.is_some() { 4 * rows } else { rows };
        let least_depth = self.fragment().unwrap_or(8);
        let mut candidates = Vec::new();
        for rows in near(centre.rows, 16, most_rows) {
            for cols in near(centre.cols, 16, cols) {
                for depth in near(centre.depth, least_depth, depth) {
                    candidates.extend(self.arrangements([rows, cols, depth]).take(2));
                }
            }
        }
        let stagings =
            [Staging::PLAIN, Staging::HOLDING].into_iter().chain(ragged_to.map(|_| Staging::DEEPENING));
        let restaged = stagings.filter(|_| self.fragment().is_some()).map(|staging| centre.staged(staging));
        candidates.extend(restaged.filter_map(|tiling| self.adapted(tiling)));
        candidates
    }
}
