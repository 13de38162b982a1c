//! The host's side of the product that every operator shares (`shaders/lib/gemm.wgsl`).
//!
//! A kernel states its [`Operands`] and its `Problem`. The rules choose a [`Tiling`] for those, its geometry says
//! whether it fits the device, and all of that becomes the kernel's constants.

mod constants;
mod cost;
mod geometry;
mod operands;
mod problem;
mod registers;
mod rules;
mod skinny;
mod tiling;

pub(crate) use cost::CORES;
pub use operands::Operands;
pub(crate) use problem::{Problem, coarse};
pub(crate) use registers::Teams;
pub use tiling::{MainLoop, Tiling};

use serde::Serialize;
use std::fmt::Display;
use wgsparse_gpu::{Capabilities, DType, Error, Kernel, Planner, Result, Shader};

use super::long_sums::{longest_fma_sum, longest_matrix_sum};
use constants::Constants;
use geometry::Geometry;

/// The rows of tiles that run together, to share the right operand in the cache.
pub(crate) const SWIZZLE: usize = 16;

/// Says why the plan's products use no matrix units, if the device has none for its type.
pub(crate) fn note_missing_matrices(planner: &mut Planner) {
    let dtype = planner.dtype();
    if let Err(reason) = planner.capabilities().fragment_for(dtype) {
        planner.note(format!("{dtype} products take the FMA loop: {reason}"));
    }
}

/// Whether lanes can load the plan's type straight into fragments, as [`MainLoop::Skinny`] and others do.
pub(crate) fn has_direct_loops(planner: &Planner) -> bool {
    let capabilities = planner.capabilities();
    capabilities.has_quad_layout && capabilities.fragment_for(planner.dtype()).is_ok()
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

impl Tiling {
    /// Whether it suits these operands and the device.
    pub(crate) fn fits(self, planner: &Planner, operands: Operands) -> bool {
        Geometry::new(self, planner.capabilities(), planner.dtype(), operands).is_some()
    }
}

/// A kernel that includes `shaders/lib/gemm.wgsl`.
pub struct Product {
    pub kernel: Kernel,
    pub tiling: Tiling,
}

impl Product {
    /// Plans `shader` with the tuned tiling of this class and problem, or else that of the built-in rules.
    /// `own` is a struct of the kernel's own constants, or `()`. No sum may be longer than the problem's.
    pub(crate) fn plan(
        planner: &mut Planner,
        class: impl Display,
        (shader, own): (Shader, impl Serialize),
        operands: Operands,
        problem: Problem,
    ) -> Result<Self> {
        let tiling = Tiling::choose(planner, class, operands, problem)?;
        Self::with_tiling(planner, (shader, own), operands, tiling, problem.k * operands.sum_parts())
    }

    /// For sums of up to `terms` terms.
    pub fn with_tiling(
        planner: &mut Planner,
        (shader, own): (Shader, impl Serialize),
        operands: Operands,
        tiling: Tiling,
        terms: usize,
    ) -> Result<Self> {
        let geometry = Geometry::new(tiling, planner.capabilities(), planner.dtype(), operands)
            .ok_or_else(|| Error::unsupported(format!("the tiling {tiling} does not fit this device")))?;
        let shader = shader.constants(Constants::new(&geometry, planner.capabilities(), terms, own));
        note_missing_matrices(planner);
        Ok(Self { kernel: planner.kernel(shader.detail(tiling))?, tiling })
    }

    /// The tiles that cover a matrix.
    pub fn tiles(&self, rows: usize, cols: usize) -> usize {
        rows.div_ceil(self.tiling.block_m) * self.col_tiles(cols)
    }

    pub fn col_tiles(&self, cols: usize) -> usize {
        cols.div_ceil(self.tiling.block_n)
    }

    /// The trips of the main loop for one tile, whose sum has `terms` terms.
    pub fn trips(&self, terms: usize) -> usize {
        match self.tiling.main_loop {
            MainLoop::Stationary => self.tiling.block_m,
            // Its careful path takes a chunk at a time.
            MainLoop::Skinny => terms.div_ceil(8),
            _ => terms.div_ceil(self.tiling.block_k),
        }
    }

    /// Refuses a sum that the driver would cut short, in a kernel whose workgroups take one tile each.
    pub fn check_sum(&self, planner: &Planner, terms: usize) -> Result<()> {
        planner.check_loops(&self.kernel, &[self.trips(terms)], format_args!("a sum of {terms} terms"))
    }
}
