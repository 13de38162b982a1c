//! Matrix-vector products: the host side of `shaders/lib/matvec.wgsl`.

use serde::Serialize;
use std::fmt;
use wgsparse_gpu::quant::SUB_BLOCK;
use wgsparse_gpu::{Kernel, Planner, Result, Shader};

use crate::parts::groups::Matrix;
use crate::parts::long_sums::Promotion;

/// How a workgroup shares out its rows.
#[derive(Clone, Copy, Serialize)]
pub(crate) struct Tiling {
    /// Teams with different rows.
    pub teams: usize,
    pub team_size: usize,
    /// Rows of each matrix that a team reads together.
    pub rows: usize,
    /// Parts of each row that a thread loads at once.
    pub unroll: usize,
}

impl Tiling {
    pub const fn new(teams: usize, team_size: usize, rows: usize, unroll: usize) -> Self {
        Self { teams, team_size, rows, unroll }
    }

    pub fn tile_rows(self) -> usize {
        self.teams * self.rows
    }
}

impl fmt::Display for Tiling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}x{} threads, {} rows, {} deep", self.teams, self.team_size, self.rows, self.unroll)
    }
}

/// Matrices that a team reads together.
#[derive(Serialize)]
pub(crate) struct Product {
    name: &'static str,
    matrices: Vec<Matrix>,
    /// The weights of a row that a thread takes at once.
    part: usize,
    is_packed: bool,
    /// Whether a row ends within a part.
    is_ragged: bool,
}

impl Product {
    pub fn new(name: &'static str, matrices: Vec<Matrix>, cols: usize) -> Self {
        let is_packed = matrices.iter().any(|matrix| matrix.packing.is_some());
        let part = if is_packed { SUB_BLOCK } else { 8 };
        Self { name, matrices, part, is_packed, is_ragged: !cols.is_multiple_of(part) }
    }
}

/// The tilings of one kernel.
pub(crate) struct Tilings {
    pub plain: Tiling,
    /// For quantized weights: where the tokens are too few to fill the GPU, and where they are more.
    pub packed: [Tiling; 2],
    /// Few instructions, since compiling is most of a software driver's time.
    pub software: Tiling,
    pub candidates: &'static [Tiling],
}

impl Tilings {
    /// `class` is absent where this kernel is not what tuning would time.
    pub fn choose(
        &self,
        planner: &mut Planner,
        class: Option<String>,
        product: &Product,
        fills_gpu: bool,
    ) -> Tiling {
        let built_in = match product.is_packed {
            true if planner.capabilities().software => self.software,
            true => self.packed[usize::from(fills_gpu)],
            false => self.plain,
        };
        let Some(class) = class else { return built_in };
        planner.choose(class, built_in, self.candidates.iter().copied())
    }
}

/// The end of a tuning class's name.
pub(crate) fn size_class(sizes: [usize; 3]) -> String {
    let [tokens, rows, terms] = sizes.map(usize::next_power_of_two);
    format!("{tokens}x{rows}x{terms}")
}

/// The work of a thread in one kernel.
pub(crate) struct ThreadWork {
    /// Above one, the teams share each row by split-K.
    pub teams_per_row: usize,
    /// The ranges of columns that it sums one after another.
    pub ranges: usize,
    /// The columns of each range.
    pub cols: usize,
    /// For a kernel so brief that fetching its instructions takes longer than running them.
    pub stays_rolled: bool,
    /// The trips of the kernel's other loops, for [`Planner::check_loops`].
    pub other_trips: [usize; 2],
    /// Whether its result has the bound of a chain, and not that of one product.
    pub is_in_chain: bool,
}

impl ThreadWork {
    pub fn whole_rows(cols: usize) -> Self {
        Self {
            teams_per_row: 1,
            ranges: 1,
            cols,
            stays_rolled: false,
            other_trips: [0; 2],
            is_in_chain: true,
        }
    }
}

#[derive(Serialize)]
struct Constants<'a, Own> {
    products: &'a [Product],
    /// How many each product has.
    matrices: usize,
    weights: &'a [Matrix],
    teams_per_row: usize,
    stays_rolled: bool,
    is_in_chain: bool,
    #[serde(flatten)]
    tiling: Tiling,
    #[serde(flatten)]
    promotion: Promotion,
    #[serde(flatten)]
    own: Own,
}

/// Plans a kernel that includes `lib/matvec.wgsl`, and has the constants `own` besides.
pub(crate) fn plan(
    planner: &mut Planner,
    shader: Shader,
    own: impl Serialize,
    products: &[Product],
    tiling: Tiling,
    ThreadWork { teams_per_row, ranges, cols, stays_rolled, other_trips, is_in_chain }: ThreadWork,
) -> Result<Kernel> {
    let part = products.iter().map(|product| product.part).fold(SUB_BLOCK, usize::min);
    let trips = cols.div_ceil(part * tiling.team_size * tiling.unroll);
    let weights: &Vec<_> = &products.iter().flat_map(|product| product.matrices.clone()).collect();
    let (matrices, promotion) =
        (products[0].matrices.len(), Promotion::of(planner.dtype(), trips, tiling.unroll));
    let constants = Constants {
        products,
        matrices,
        weights,
        teams_per_row,
        stays_rolled,
        is_in_chain,
        tiling,
        promotion,
        own,
    };
    let kernel = planner.kernel(Matrix::declare(weights, shader.constants(constants).detail(tiling)))?;
    // A second loop takes what is left of a range, a part at a time.
    let trips = [other_trips[0].max(ranges * trips.max(tiling.unroll)), other_trips[1]];
    planner.check_loops(&kernel, &trips, format_args!("a sum of {} terms", ranges * cols))?;
    Ok(kernel)
}
