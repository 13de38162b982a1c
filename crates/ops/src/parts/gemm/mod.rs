//! The host's side of the main loop that every product shares (`shaders/gemm/multiply.wgsl`).

mod cost;
mod geometry;
mod loader;
mod operands;
mod problem;
mod rules;
mod sums;
mod thin;
mod tiling;
mod unstaged;

pub use operands::Operands;
pub(crate) use problem::{Problem, coarse};
pub use tiling::{Staging, Tiling};
pub(crate) use unstaged::Teams;

use std::fmt::Display;
use wgsparse_gpu::{Capabilities, DType, Error, Kernel, Planner, Result, Shader};

use super::long_sums::{Promotion, longest_fma_sum, longest_matrix_sum};
use geometry::Geometry;

/// Row tiles that run together, to share the right operand in the cache.
pub(crate) const SWIZZLE: usize = 16;

/// Says why the plan's products use no matrix units, if the device has none for its type.
pub(crate) fn note_missing_matrices(planner: &mut Planner) {
    let dtype = planner.dtype();
    if let Err(reason) = planner.capabilities().fragment_for(dtype) {
        planner.note(format!("{dtype} products take the FMA loop: {reason}"));
    }
}

/// The most terms that matrix units, or else the FMA loop without compensation, sum within a product's bound.
pub(crate) fn longest_sum(capabilities: &Capabilities, dtype: DType, on_matrices: bool) -> usize {
    // A software adapter's matrix units round after every term.
    if on_matrices && !capabilities.software { longest_matrix_sum(dtype) } else { longest_fma_sum(dtype) }
}

/// Whether sums of up to `terms` terms can take the matrix units, if they may be `allowance` times as long as a
/// product's. If only their length forbids it, the plan says so.
pub(crate) fn suits_matrices(planner: &mut Planner, terms: usize, allowance: usize) -> bool {
    let (capabilities, dtype) = (planner.capabilities(), planner.dtype());
    if capabilities.fragment_for(dtype).is_err() {
        return false;
    }
    let is_short = terms <= allowance * longest_sum(capabilities, dtype, true);
    if !is_short {
        planner.note(format!("sums of {terms} terms take the FMA loop: matrix units would lose accuracy"));
    }
    is_short
}

/// A kernel on the main loop.
pub struct Product {
    pub kernel: Kernel,
    pub tiling: Tiling,
}

impl Product {
    /// Plans `shader` with the tuned tiling of this class and problem, or else that of the built-in rules.
    /// No sum may be longer than the problem's.
    pub(crate) fn plan(
        planner: &mut Planner,
        class: impl Display,
        shader: Shader,
        operands: Operands,
        problem: Problem,
    ) -> Result<Self> {
        let tiling = Tiling::choose(planner, class, operands, problem)?;
        Self::with_tiling(planner, shader, operands, tiling, problem.depth * operands.sum_parts())
    }

    /// For sums of up to `terms` terms.
    pub fn with_tiling(
        planner: &mut Planner,
        shader: Shader,
        operands: Operands,
        tiling: Tiling,
        terms: usize,
    ) -> Result<Self> {
        let (capabilities, dtype) = (planner.capabilities(), planner.dtype());
        let promotion = Promotion::of(
            dtype,
            if tiling.fragment.is_none() { terms.div_ceil(tiling.depth) } else { 0 },
            tiling.depth,
        );
        let shader = match tiling.staging {
            Staging::Shallow | Staging::Narrow => thin::complete(shader, tiling, capabilities, operands),
            _ => Geometry::new(tiling, capabilities, dtype, operands)
                .ok_or_else(|| Error::unsupported(format!("the tiling {tiling} does not fit this device")))?
                .complete(shader, capabilities, promotion),
        };
        let shader = shader.with("band", SWIZZLE).detail(tiling);
        note_missing_matrices(planner);
        Ok(Self { kernel: planner.kernel(shader)?, tiling })
    }

    /// The tiles that cover a matrix.
    pub fn tiles(&self, rows: usize, cols: usize) -> usize {
        rows.div_ceil(self.tiling.rows) * self.col_tiles(cols)
    }

    pub fn col_tiles(&self, cols: usize) -> usize {
        cols.div_ceil(self.tiling.cols)
    }

    /// The trips of the main loop for one tile.
    pub fn steps(&self, depth: usize) -> usize {
        match self.tiling.staging {
            Staging::Shallow => self.tiling.rows,
            _ => depth.div_ceil(self.tiling.depth),
        }
    }

    /// Refuses a sum that the driver would cut short, in a kernel whose workgroups take one tile each.
    pub fn check_depth(&self, planner: &Planner, depth: usize) -> Result<()> {
        planner.check_loops(&self.kernel, &[self.steps(depth)], format_args!("a sum of {depth} terms"))
    }
}
