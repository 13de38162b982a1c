//! The built-in choice of a tiling, and the candidates that tuning tries beside it.
//!
//! The rules see only shapes and capabilities. They take the tiling of a short menu that `cost` ranks first.

use std::fmt::Display;
use wgsparse_gpu::{Capabilities, DType, Error, Planner, Reachable, Result};

use super::geometry::Geometry;
use super::thin::Thin;
use super::{Operands, Problem, Staging, Tiling, cost, suits_matrices};
use crate::parts::long_sums::CHAIN_ALLOWANCE;

/// Tiles, whose width counts both results, with their subgroups down and across.
const MATRIX_MENU: [([usize; 3], [usize; 2], Staging); 13] = [
    ([128, 256, 64], [1, 8], Staging::Direct),
    ([64, 128, 64], [1, 4], Staging::Direct),
    ([32, 128, 64], [1, 4], Staging::Direct),
    ([32, 64, 128], [1, 4], Staging::Direct),
    ([128, 192, 64], [2, 4], Staging::Holding),
    ([128, 128, 32], [2, 2], Staging::Plain),
    ([256, 64, 64], [4, 2], Staging::Plain),
    ([128, 32, 64], [4, 2], Staging::Plain),
    ([64, 128, 32], [1, 4], Staging::Plain),
    ([64, 128, 16], [1, 4], Staging::Plain),
    ([64, 64, 64], [2, 2], Staging::Plain),
    ([32, 128, 32], [1, 4], Staging::Plain),
    ([32, 32, 128], [2, 2], Staging::Plain),
];
/// Quantized weights are decoded once for each tile. Where this one fills the GPU, it beats the menu's other tile
/// of 64 rows, whose lanes fetch only half a run; the cost model knows nothing of that.
const WIDE_PACKED: ([usize; 3], [usize; 2], Staging) = ([64, 256, 128], [1, 8], Staging::Direct);
/// For gate and up. Of groups with about 32 rows, half need more than 32 and hardly any more than 48.
const SNUG: ([usize; 3], [usize; 2], Staging) = ([48, 128, 64], [1, 4], Staging::Direct);
const SNUG_MEAN_ROWS: usize = 32;
/// Tiles, with the rows of a thread.
const FMA_MENU: [([usize; 3], usize); 4] =
    [([64, 64, 32], 4), ([64, 64, 16], 4), ([32, 32, 32], 2), ([32, 32, 16], 4)];
/// Where products have this many rows, the few short tiles are not worth more copies of the loop.
const MANY_ROWS: usize = 4096;

impl Tiling {
    pub(crate) fn choose(
        planner: &mut Planner,
        class: impl Display,
        operands: Operands,
        problem: Problem,
    ) -> Result<Self> {
        let mut capabilities = planner.capabilities().clone();
        let (terms, allowance) =
            (problem.depth * operands.sum_parts(), if operands.is_in_chain { CHAIN_ALLOWANCE } else { 1 });
        if operands.avoids_matrices || !suits_matrices(planner, terms, allowance) {
            capabilities.fragment = None;
        }
        let thin = Thin::new(&capabilities, planner.dtype(), operands, problem);
        let shrinking_to = problem.ragged_to;
        let problem = problem.coarse();
        let problem = Problem { ragged_to: shrinking_to.filter(|_| problem.rows < MANY_ROWS), ..problem };
        let rules = Rules { capabilities: &capabilities, dtype: planner.dtype(), operands, problem };
        let (built_in, mut reachable) = if rules.capabilities.software {
            (rules.for_software(32), Vec::new())
        } else {
            let menu_for = |ragged_to| Rules { problem: Problem { ragged_to, ..problem }, ..rules }.menu();
            (rules.cheapest()?, [menu_for(None), menu_for(shrinking_to)].concat())
        };
        let candidates = [&thin.suitable[..], &rules.candidates(built_in)].concat();
        reachable.extend([built_in].into_iter().chain(thin.reachable));
        let built_in = thin.suitable.first().copied().unwrap_or(built_in);
        let class = format!("{class} {} {problem}", operands.orientation());
        let reachable = rules.reachable(reachable);
        let on_fma = rules.without_matrices(|rules| match rules.capabilities.software {
            true => Some(rules.for_software(32)),
            false => rules.cheapest().ok(),
        });
        Ok(built_in.unless_tuned(planner, class, reachable, candidates.into_iter().chain(on_fma)))
    }

    /// For a kernel with rules of its own, which gave `preferred` and at other sizes give one of `possible`.
    /// A tile is shrunk until it fits. Tuning also tries `others`.
    pub fn choose_among(
        planner: &mut Planner,
        class: impl Display,
        operands: Operands,
        preferred: [usize; 3],
        possible: impl IntoIterator<Item = [usize; 3]>,
        others: impl IntoIterator<Item = [usize; 3]>,
    ) -> Result<Self> {
        let problem = Problem::new(preferred, 1);
        let mut capabilities = planner.capabilities().clone();
        capabilities.fragment.take_if(|_| operands.avoids_matrices);
        let rules = Rules { capabilities: &capabilities, dtype: planner.dtype(), operands, problem };
        let built_in = rules.fitted(preferred)?;
        let reachable =
            rules.reachable(possible.into_iter().map(|tile| rules.fitted(tile)).collect::<Result<_>>()?);
        let mut candidates: Vec<_> =
            rules.arrangements(preferred).take(if rules.capabilities.software { 1 } else { 3 }).collect();
        candidates.extend(others.into_iter().filter_map(|tile| rules.arrangements(tile).next()));
        candidates.extend(rules.without_matrices(|rules| rules.fitted(preferred).ok()));
        Ok(built_in.unless_tuned(planner, class, reachable, candidates))
    }

    fn unless_tuned(
        self,
        planner: &mut Planner,
        class: impl Display,
        reachable: Reachable<Self>,
        candidates: impl IntoIterator<Item = Self>,
    ) -> Self {
        let chosen = planner.choose_by_rules(class, self, reachable, candidates);
        if self.fragment.is_some() && chosen.fragment.is_none() {
            planner.note("a product takes the FMA loop: tuning found it faster");
        }
        chosen
    }
}

#[derive(Clone, Copy)]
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

    /// What `choose` gives without the matrix units, if they are used. On some GPUs they are no faster.
    fn without_matrices(&self, choose: impl FnOnce(Rules) -> Option<Tiling>) -> Option<Tiling> {
        self.fragment()?;
        choose(Rules { capabilities: &Capabilities { fragment: None, ..self.capabilities.clone() }, ..*self })
    }

    fn geometry(&self, tiling: Tiling) -> Option<Geometry> {
        Geometry::new(tiling, self.capabilities, self.dtype, self.operands)
    }

    /// The tiling with the short tiles that the problem needs, if it fits.
    fn adapted(&self, tiling: Tiling) -> Option<Tiling> {
        let shrinking = self.problem.ragged_to.map_or(tiling, |rows| tiling.shrinking_to(rows));
        [shrinking, tiling].into_iter().find(|&tiling| self.geometry(tiling).is_some())
    }

    /// What fits of the menu; on a device too small for all of it, one tile that does.
    fn menu(&self) -> Vec<Tiling> {
        let shared = |[rows, width, depth]: [usize; 3]| [rows, width / self.operands.results(), depth];
        let may_be_snug =
            self.operands.two_results && !self.operands.is_packed() && self.problem.ragged_to.is_some();
        let listed: Vec<Tiling> = match self.fragment() {
            Some(side) => MATRIX_MENU
                .into_iter()
                .chain(self.operands.is_packed().then_some(WIDE_PACKED))
                .chain(may_be_snug.then_some(SNUG))
                .map(|(tile, grid, staging)| Tiling::matrix(side, shared(tile), grid).staged(staging))
                .collect(),
            None => FMA_MENU.map(|(tile, thread_rows)| Tiling::fma(shared(tile), thread_rows)).into(),
        };
        let is_tall_enough = |tiling: &Tiling| tiling.rows >= self.problem.ragged_to.unwrap_or(0);
        let mut fitting: Vec<Tiling> =
            listed.into_iter().filter(is_tall_enough).filter_map(|tiling| self.adapted(tiling)).collect();
        // A staged loader fetches a run's scale for every chunk.
        let is_direct = |tiling: &Tiling| tiling.staging == Staging::Direct;
        if self.operands.is_packed() && fitting.iter().any(is_direct) {
            fitting.retain(is_direct);
        }
        if fitting.is_empty() { self.fitted([32; 3]).into_iter().collect() } else { fitting }
    }

    fn cheapest(&self) -> Result<Tiling> {
        let is = |([rows, _, depth], _, staging): ([usize; 3], [usize; 2], Staging), tiling: &Tiling| {
            (tiling.rows, tiling.depth, tiling.staging) == (rows, depth, staging)
        };
        let (unranked, ranked): (Vec<_>, Vec<_>) =
            self.menu().into_iter().partition(|tiling| is(WIDE_PACKED, tiling) || is(SNUG, tiling));
        let costs = ranked.into_iter().filter_map(|tiling| self.geometry(tiling)).map(|geometry| {
            (cost::cycles(&geometry, self.problem, self.capabilities.workgroup_bytes), geometry.tiling)
        });
        let (_, cheapest) =
            costs.min_by(|(one, _), (other, _)| one.total_cmp(other)).ok_or_else(no_tile_fits)?;
        let is_better = |tiling: &Tiling| match is(SNUG, tiling) {
            true => {
                self.problem.rows == SNUG_MEAN_ROWS && (cheapest.rows, cheapest.cols) == (64, tiling.cols)
            }
            false => tiling.rows == cheapest.rows && self.problem.tiles(*tiling) >= 2 * cost::CORES,
        };
        Ok(unranked.into_iter().find(is_better).unwrap_or(cheapest))
    }

    fn reachable(&self, choices: Vec<Tiling>) -> Reachable<Tiling> {
        Reachable {
            family: format!(
                "{} {:?}",
                self.dtype,
                Operands { most_depth: None, is_in_chain: false, ..self.operands }
            ),
            choices,
        }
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
                (false, false) => return Err(no_tile_fits()),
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

    /// The ways to spread a tile over a workgroup that fit, the usual one first.
    fn arrangements(&self, tile: [usize; 3]) -> impl Iterator<Item = Tiling> {
        let [rows, cols, depth] = tile;
        let width = cols * self.operands.results();
        let tilings: Vec<Tiling> = match self.fragment() {
            Some(side) => {
                let stage_bytes = (rows + width) * (depth + 8) * self.dtype.size();
                let runs_alone = 2 * stage_bytes > self.capabilities.workgroup_bytes;
                let counts = if runs_alone { [8, 16, 4, 2, 1] } else { [4, 8, 2, 1, 16] };
                // A square share for each subgroup reads the least from shared memory.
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
                [usual, 12 - usual, 2].map(|thread_rows| Tiling::fma(tile, thread_rows)).into()
            }
        };
        tilings.into_iter().filter_map(|tiling| self.adapted(tiling))
    }

    /// The menu, and tiles of half and twice each side of `centre`: in their two best arrangements, and in its own.
    fn candidates(&self, centre: Tiling) -> Vec<Tiling> {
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
        let mut candidates = self.menu();
        for rows in near(centre.rows, 16, most_rows) {
            for cols in near(centre.cols, 16, cols) {
                for depth in near(centre.depth, least_depth, depth) {
                    candidates.extend(self.arrangements([rows, cols, depth]).take(2));
                    let like_centre = Tiling { rows, cols, depth, least_rows: rows, ..centre };
                    candidates.extend(self.adapted(like_centre).filter(|_| centre.staging != Staging::Plain));
                }
            }
        }
        candidates
    }
}

fn no_tile_fits() -> Error {
    Error::unsupported("no tile fits this device's limits")
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Of an NVIDIA Hopper GPU, all that the rules look at.
    fn hopper() -> Capabilities {
        let info = wgpu::AdapterInfo::new(wgpu::DeviceType::DiscreteGpu, wgpu::Backend::Vulkan);
        Capabilities {
            subgroup_sizes: Some(32..=32),
            fragment: Some(16),
            takes_spirv: true,
            bf16: true,
            has_quad_layout: true,
            workgroup_bytes: 48 << 10,
            workgroup_threads: 1024,
            ..Capabilities::new(&info, wgpu::Features::empty(), &wgpu::Limits::defaults(), &[])
        }
    }

    #[test]
    fn the_rules_choose_every_tiling_of_the_menus_somewhere() {
        let capabilities = hopper();
        let sizes = [16, 32, 64, 128, 512, 1024, 2048, 4096, 16384];
        let mut problems = Vec::new();
        for (rows, cols) in sizes.into_iter().flat_map(|rows| sizes.map(|cols| (rows, cols))) {
            for (depth, count) in [(32, 128), (512, 1), (512, 128), (4096, 1), (4096, 8), (8192, 128)] {
                let problem = Problem::new([rows, cols, depth], count);
                problems.extend([problem, problem.ragged_to(0)]);
            }
        }
        let mut chosen = Vec::new();
        for dtype in [DType::Bf16, DType::F32] {
            for (left_transposed, right_transposed) in
                [(false, false), (false, true), (true, false), (true, true)]
            {
                let operands = Operands { left_transposed, right_transposed, ..Operands::default() };
                for &problem in &problems {
                    let tiling =
                        Rules { capabilities: &capabilities, dtype, operands, problem }.cheapest().unwrap();
                    chosen.push(Tiling { least_rows: tiling.rows, ..tiling });
                }
            }
        }
        let matrix = MATRIX_MENU.map(|(tile, grid, staging)| Tiling::matrix(16, tile, grid).staged(staging));
        let fma = FMA_MENU.map(|(tile, thread_rows)| Tiling::fma(tile, thread_rows));
        let unused: Vec<_> = matrix.iter().chain(&fma).filter(|tiling| !chosen.contains(tiling)).collect();
        assert!(unused.is_empty(), "{unused:?}");
    }
}
