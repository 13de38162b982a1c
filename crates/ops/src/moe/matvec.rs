//! What the matrix-vector kernels share: the host's side of `shaders/moe/row_sums.wgsl`.

use serde::Serialize;
use std::fmt;
use wgsparse_gpu::quant::SUB_BLOCK;
use wgsparse_gpu::{Kernel, Planner, Result, Shader};

use crate::parts::groups::{Matrix, WeightBindings};
use crate::parts::long_sums::Promotion;

/// How a workgroup shares out its rows.
#[derive(Clone, Copy, Serialize)]
pub(super) struct Split {
    pub teams: usize,
    pub lanes: usize,
    /// Rows of each matrix that a team walks together.
    pub rows: usize,
    /// Parts of each row that a thread loads at once.
    pub unroll: usize,
}

impl Split {
    pub const fn new(teams: usize, lanes: usize, rows: usize, unroll: usize) -> Self {
        Self { teams, lanes, rows, unroll }
    }

    pub fn workgroup_rows(self) -> usize {
        self.teams * self.rows
    }
}

impl fmt::Display for Split {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}x{} threads, {} rows, {} deep", self.teams, self.lanes, self.rows, self.unroll)
    }
}

/// Matrices that a team walks together.
#[derive(Serialize)]
pub(super) struct MatvecProduct {
    name: &'static str,
    matrices: Vec<Matrix>,
    /// The weights of a row that a thread takes at once.
    part: usize,
    is_ragged: bool,
}

impl MatvecProduct {
    pub fn new(name: &'static str, bindings: &WeightBindings, names: &[&'static str], cols: usize) -> Self {
        let matrices = bindings.matrices(names);
        let part = if matrices.iter().any(|matrix| matrix.packing.is_some()) { SUB_BLOCK } else { 8 };
        Self { name, matrices, part, is_ragged: !cols.is_multiple_of(part) }
    }

    pub fn is_packed(&self) -> bool {
        self.part == SUB_BLOCK
    }
}

/// The splits of one kernel.
pub(super) struct Splits {
    pub plain: Split,
    /// For quantized weights: where the tokens are too few to fill the GPU, and where they are more.
    pub packed: [Split; 2],
    /// Few instructions, since compiling is most of a software driver's time.
    pub software: Split,
    pub candidates: &'static [Split],
}

impl Splits {
    /// `class` is absent where this kernel is not what tuning would time.
    pub fn choose(
        &self,
        planner: &mut Planner,
        class: Option<String>,
        routed: &MatvecProduct,
        fills_gpu: bool,
    ) -> Split {
        let built_in = match routed.is_packed() {
            true if planner.capabilities().software => self.software,
            true => self.packed[usize::from(fills_gpu)],
            false => self.plain,
        };
        let Some(class) = class else { return built_in };
        planner.choose(class, built_in, self.candidates.iter().copied())
    }
}

/// The end of a tuning class's name.
pub(super) fn size_class(sizes: [usize; 3]) -> String {
    let [tokens, rows, depth] = sizes.map(usize::next_power_of_two);
    format!("{tokens}x{rows}x{depth}")
}

/// The work of a thread in one kernel.
pub(super) struct ThreadWork {
    /// The teams that share each row.
    pub split_teams: usize,
    pub count: usize,
    /// The columns of each walk.
    pub cols: usize,
    /// The trips of the kernel's other loops, for [`Planner::check_loops`].
    pub other_trips: [usize; 2],
}

impl ThreadWork {
    pub fn whole_rows(cols: usize) -> Self {
        Self { split_teams: 1, count: 1, cols, other_trips: [0; 2] }
    }
}

/// Plans a kernel that includes `row_sums.wgsl`.
pub(super) fn plan(
    planner: &mut Planner,
    shader: Shader,
    products: &[MatvecProduct],
    split: Split,
    ThreadWork { split_teams, count, cols, other_trips }: ThreadWork,
) -> Result<Kernel> {
    let part = products.iter().map(|product| product.part).fold(SUB_BLOCK, usize::min);
    let trips = cols.div_ceil(part * split.lanes * split.unroll);
    let matrices: Vec<_> = products.iter().flat_map(|product| product.matrices.clone()).collect();
    let shader =
        shader.with("products", products).with("split", split).with("split_teams", split_teams).detail(split);
    let shader = shader.constants(Promotion::of(planner.dtype(), trips, split.unroll));
    let kernel = planner.kernel(Matrix::declare(&matrices, shader))?;
    // A second loop takes what is left of a walk, a part at a time.
    let trips = [other_trips[0].max(count * trips.max(split.unroll)), other_trips[1]];
    planner.check_loops(&kernel, &trips, format_args!("a sum of {} terms", count * cols))?;
    Ok(kernel)
}
