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
pub(crate) use rules::longest_matrix_sum;
pub use tiling::{Staging, Tiling};
pub(crate) use unstaged::Workers;

use std::fmt::Display;
use wgsparse_gpu::{Error, Kernel, Planner, Result, Shader};

use geometry::Geometry;

/// Row tiles that run together, to share the right operand in the cache.
pub(crate) const BAND: usize = 16;

/// Says why the plan's products use no matrix units, if the device has none for its type.
pub(crate) fn note_missing_matrices(planner: &mut Planner) {
    let dtype = planner.dtype();
    if let Err(reason) = planner.capabilities().fragment_for(dtype) {
        planner.note(format!("{dtype} products take the FMA loop: {reason}"));
    }
}

/// A kernel on the main loop.
pub struct Product {
    pub kernel: Kernel,
    pub tiling: Tiling,
}

impl Product {
    /// Plans `shader` with the tuned tiling of this class and problem, or else that of the built-in rules.
    pub(crate) fn plan(
        planner: &mut Planner,
        class: impl Display,
        shader: Shader,
        operands: Operands,
        problem: Problem,
    ) -> Result<Self> {
        let tiling = Tiling::choose(planner, class, operands, problem)?;
        Self::with_tiling(planner, shader, operands, tiling)
    }

    pub fn with_tiling(
        planner: &mut Planner,
        shader: Shader,
        operands: Operands,
        tiling: Tiling,
    ) -> Result<Self> {
        let (capabilities, dtype) = (planner.capabilities(), planner.dtype());
        let shader = match tiling.staging {
            Staging::Shallow | Staging::Narrow => thin::complete(shader, tiling, capabilities, operands),
            _ => Geometry::new(tiling, capabilities, dtype, operands)
                .ok_or_else(|| Error::unsupported(format!("the tiling {tiling} does not fit this device")))?
                .complete(shader, capabilities),
        };
        let shader = shader.with("band", BAND).detail(tiling);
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

    /// Refuses a sum that the driver would cut short.
    pub fn check_depth(&self, planner: &Planner, depth: usize) -> Result<()> {
        planner.check_loops(depth.div_ceil(self.tiling.depth) + 1, format!("a sum of {depth} terms"))
    }
}
