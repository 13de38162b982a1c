//! The built-in choice of a tiling, and the candidates that tuning tries beside it.
//!
//! The rules see only shapes and capabilities. They take the tiling of a short menu that `cost` ranks first.

use std::fmt::Display;
use wgsparse_gpu::{Capabilities, DType, Error, Planner, Reachable, Result};

use super::geometry::Geometry;
use super::{MainLoop, Operands, Problem, Tiling, cost, skinny, suits_matrices};
use crate::parts::long_sums::CHAIN_ALLOWANCE;

/// A tile, whose width counts both results, its subgroups down and across, and its loop.
type Entry = ([usize; 3], [usize; 2], MainLoop);

const MATRIX_MENU: [Entry; 17] = [
    ([128, 256, 64], [1, 8], MainLoop::Direct),
    ([64, 256, 128], [1, 8], MainLoop::Direct),
    ([64, 128, 64], [1, 4], MainLoop::Direct),
    ([32, 128, 64], [1, 4], MainLoop::Direct),
    ([32, 64, 128], [1, 4], MainLoop::Direct),
    ([128, 64, 64], [4, 1], MainLoop::DirectLeft),
    ([128, 256, 32], [1, 4], MainLoop::Stationary),
    ([128, 256, 64], [1, 4], MainLoop::Stationary),
    ([128, 192, 64], [2, 4], MainLoop::Smem),
    ([128, 128, 32], [2, 2], MainLoop::Smem),
    ([256, 64, 64], [4, 2], MainLoop::Smem),
    ([128, 32, 64], [4, 2], MainLoop::Smem),
    ([64, 128, 32], [1, 4], MainLoop::Smem),
    ([64, 128, 16], [1, 4], MainLoop::Smem),
    ([64, 64, 64], [2, 2], MainLoop::Smem),
    ([32, 128, 32], [1, 4], MainLoop::Smem),
    ([32, 32, 128], [2, 2], MainLoop::Smem),
];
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
            (problem.k * operands.sum_parts(), if operands.is_in_chain { CHAIN_ALLOWANCE } else { 1 });
        if operands.avoids_matrices || !suits_matrices(planner, terms, allowance) {
            capabilities.fragment = None;
        }
        let shrinking_to = problem.ragged_to;
        let problem = problem.coarse();
        let problem = Problem { ragged_to: shrinking_to.filter(|_| problem.m < MANY_ROWS), ..problem };
        let rules = Rules { capabilities: &capabilities, dtype: planner.dtype(), operands, problem };
        let skinny_menu = rules.fitting(skinny::menu(operands, shrinking_to));
        let skinny_candidates = rules.fitting(skinny::candidates(&skinny_menu, problem.m));
        let (built_in, mut reachable) = if rules.capabilities.software {
            (rules.for_software(32), Vec::new())
        } else {
            let menu_for = |ragged_to| Rules { problem: Problem { ragged_to, ..problem }, ..rules }.menu();
            let skinny = skinny::choose(operands, problem).filter(|tiling| skinny_menu.contains(tiling));
            let built_in = skinny.map_or_else(|| rules.cheapest(), Ok)?;
            (built_in, [menu_for(None), menu_for(shrinking_to), skinny_menu].concat())
        };
        reachable.push(built_in);
        let class = format!("{class} {} {problem}", operands.orientation());
        let reachable = rules.reachable(reachable);
        let on_fma = rules.without_matrices(|rules| match rules.capabilities.software {
            true => Some(rules.for_software(32)),
            false => rules.cheapest().ok(),
        });
        Ok(built_in.unless_tuned(
            planner,
            class,
            reachable,
            rules.candidates(built_in).into_iter().chain(skinny_candidates).chain(on_fma),
        ))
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
        if self.mma_size.is_some() && chosen.mma_size.is_none() {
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

    /// Those of these tilings on matrix units that fit.
    fn fitting(&self, mut tilings: Vec<Tiling>) -> Vec<Tiling> {
        tilings.retain(|&tiling| self.fragment().is_some() && self.geometry(tiling).is_some());
        tilings
    }

    /// The tiling with the short tiles that the problem needs, if it fits.
    fn adapted(&self, tiling: Tiling) -> Option<Tiling> {
        let shrinking = self.problem.ragged_to.map_or(tiling, |rows| tiling.shrinking_to(rows));
        [shrinking, tiling].into_iter().find(|&tiling| self.geometry(tiling).is_some())
    }

    /// A lane loads a whole sub-block of quantized weights only in steps of 128. One product of few tiles needs that, and its
    /// small tiles have the registers for it.
    fn with_whole_loads(&self, tiling: Tiling) -> Tiling {
        let is_one_packed =
            self.operands.is_packed() && !self.operands.two_rights && self.problem.ragged_to.is_none();
        let is_small = tiling.main_loop == MainLoop::Direct && tiling.subgroups == [1, 4];
        if is_one_packed && is_small { Tiling { block_k: 128, ..tiling } } else { tiling }
    }

    /// What fits of the menu; on a device too small for all of it, one tile that does.
    fn menu(&self) -> Vec<Tiling> {
        let shared = |[rows, width, k]: [usize; 3]| [rows, width / self.operands.rights(), k];
        let listed: Vec<Tiling> = match self.fragment() {
            Some(side) => MATRIX_MENU
                .map(|(tile, subgroups, main_loop)| {
                    self.with_whole_loads(Tiling::matrix(side, shared(tile), subgroups).with_loop(main_loop))
                })
                .into(),
            None => {
                // Two results leave a tile half as many threads, and with wide subgroups their registers would spill.
                let spread = if self.capabilities.has_wide_subgroups() { self.operands.rights() } else { 1 };
                FMA_MENU.map(|(tile, thread_rows)| Tiling::fma(shared(tile), thread_rows / spread)).into()
            }
        };
        let is_tall_enough = |tiling: &Tiling| tiling.block_m >= self.problem.ragged_to.unwrap_or(0);
        let mut fitting: Vec<Tiling> =
            listed.into_iter().filter(is_tall_enough).filter_map(|tiling| self.adapted(tiling)).collect();
        // Through shared memory, each chunk would load its sub-block's scale.
        let is_direct = |tiling: &Tiling| tiling.main_loop == MainLoop::Direct;
        if self.operands.is_packed() && fitting.iter().any(is_direct) {
            fitting.retain(is_direct);
        }
        if fitting.is_empty() { self.fitted([32; 3]).into_iter().collect() } else { fitting }
    }

    fn cheapest(&self) -> Result<Tiling> {
        let geometries = self.menu().into_iter().filter_map(|tiling| self.geometry(tiling));
        let cycles =
            |geometry: &Geometry| cost::cycles(geometry, self.problem, self.capabilities.workgroup_bytes);
        let cheapest = geometries.min_by(|one, other| cycles(one).total_cmp(&cycles(other)));
        cheapest.map(|geometry| geometry.tiling).ok_or_else(no_tile_fits)
    }

    fn reachable(&self, choices: Vec<Tiling>) -> Reachable<Tiling> {
        Reachable {
            family: format!(
                "{} {:?}",
                self.dtype,
                Operands { most_k: None, is_in_chain: false, ..self.operands }
            ),
            choices,
        }
    }

    fn fitted(&self, [mut rows, mut cols, mut k]: [usize; 3]) -> Result<Tiling> {
        // A device with less room than the rules assume gets shorter steps, then a smaller tile.
        loop {
            if let Some(tiling) = self.arrangements([rows, cols, k]).next() {
                return Ok(tiling);
            }
            match (k > if self.fragment().is_some() { 32 } else { 16 }, rows.max(cols) > 16) {
                (true, _) => k /= 2,
                (false, true) if rows > cols => rows /= 2,
                (false, true) => cols /= 2,
                (false, false) if k > 8 => k /= 2,
                (false, false) => return Err(no_tile_fits()),
            }
        }
    }

    /// Compiling is most of a software driver's time, and grows with the loads and stores of a thread.
    /// So every problem shares one small tile that is spread over many threads.
    fn for_software(&self, cols: usize) -> Tiling {
        match self.fragment() {
            Some(side) => Tiling::matrix(side, [2 * side, cols, 2 * side], [2, cols / side]),
            None if self.operands.left_mn_major => Tiling::fma([32, cols, 8], 4),
            None => Tiling::fma([16, cols, 8], 2),
        }
    }

    /// The ways to spread a tile over a workgroup that fit, the usual one first.
    fn arrangements(&self, tile: [usize; 3]) -> impl Iterator<Item = Tiling> {
        let [rows, cols, k] = tile;
        let width = cols * self.operands.rights();
        let tilings: Vec<Tiling> = match self.fragment() {
            Some(side) => {
                let smem_bytes = (rows + width) * (k + 8) * self.dtype.size();
                let runs_alone = 2 * smem_bytes > self.capabilities.workgroup_bytes;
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
                let usual = if rows * cols >= 64 * 128 && !self.operands.two_rights { 8 } else { 4 };
                [usual, 12 - usual, 2].map(|thread_rows| Tiling::fma(tile, thread_rows)).into()
            }
        };
        tilings.into_iter().filter_map(|tiling| self.adapted(tiling))
    }

    /// The menu, and tiles of half and twice each side of `centre`: in their two best arrangements, and in its own loop.
    fn candidates(&self, centre: Tiling) -> Vec<Tiling> {
        if self.capabilities.software {
            return vec![self.for_software(16)];
        }
        if centre.main_loop == MainLoop::Skinny {
            return self.cheapest().into_iter().collect();
        }
        let Problem { m, n, k, ragged_to, .. } = self.problem;
        let near = |size: usize, least: usize, most: usize| {
            [size / 2, size, 2 * size]
                .into_iter()
                .filter(move |&near| near == size || (least..=most).contains(&near))
        };
        let most_rows = if ragged_to.is_some() { 4 * m } else { m };
        let least_k = self.fragment().unwrap_or(8);
        let mut candidates = self.menu();
        for block_m in near(centre.block_m, 16, most_rows) {
            for block_n in near(centre.block_n, 16, n) {
                for block_k in near(centre.block_k, least_k, k) {
                    candidates.extend(self.arrangements([block_m, block_n, block_k]).take(2));
                    let [down, across] = centre.subgroups;
                    // Where a subgroup's share is fixed by its registers, a larger tile has more subgroups.
                    let subgroups = match centre.main_loop {
                        MainLoop::Smem | MainLoop::Skinny => continue,
                        MainLoop::Direct => [down, across],
                        MainLoop::DirectLeft => [down * block_m / centre.block_m, across],
                        MainLoop::Stationary => [down, across * block_n / centre.block_n],
                    };
                    let alike = Tiling { block_m, block_n, block_k, subgroups, least_m: block_m, ..centre };
                    candidates.extend((!subgroups.contains(&0)).then(|| self.adapted(alike)).flatten());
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
        let sizes = [16, 32, 64, 128, 512, 1024, 2048, 4096, 16384];
        let mut problems = Vec::new();
        for (rows, cols) in sizes.into_iter().flat_map(|rows| sizes.map(|cols| (rows, cols))) {
            for (k, count) in [(32, 128), (64, 128), (512, 1), (512, 128), (4096, 1), (4096, 8), (8192, 128)]
            {
                let problem = Problem::new([rows, cols, k], count);
                problems.extend([problem, problem.ragged_to(0)]);
            }
        }
        let mut chosen = Vec::new();
        for (dtype, has_quad_layout) in [(DType::Bf16, true), (DType::Bf16, false), (DType::F32, false)] {
            let capabilities = Capabilities { has_quad_layout, ..hopper() };
            for options in 0..8 {
                let [left_mn_major, right_mn_major, two_rights] = [1, 2, 4].map(|bit| options & bit != 0);
                let operands = Operands { left_mn_major, right_mn_major, two_rights, ..Operands::default() };
                for &problem in &problems {
                    let operands = Operands { most_k: Some(problem.k), ..operands };
                    let tiling =
                        Rules { capabilities: &capabilities, dtype, operands, problem }.cheapest().unwrap();
                    let block_n = tiling.block_n * operands.rights();
                    chosen.push(Tiling { least_m: tiling.block_m, block_n, ..tiling });
                }
            }
        }
        let matrix = MATRIX_MENU
            .map(|(tile, subgroups, main_loop)| Tiling::matrix(16, tile, subgroups).with_loop(main_loop));
        let fma = FMA_MENU.map(|(tile, thread_rows)| Tiling::fma(tile, thread_rows));
        let unused: Vec<_> = matrix.iter().chain(&fma).filter(|tiling| !chosen.contains(tiling)).collect();
        assert!(unused.is_empty(), "{unused:?}");
    }
}
