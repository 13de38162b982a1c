//! The host's side of the two drivers for thin products, which need none of the loaders: `shallow.wgsl` for a short
//! sum, and `narrow.wgsl` for few columns.

use wgsparse_gpu::{Capabilities, DType, QUAD_LANES, QUAD_SIDE, Shader};

use super::loader::QUAD_DEPTH;
use super::{Operands, Problem, Staging, Tiling};

const SHALLOW_SUBGROUP_COLS: usize = 64;
/// The right fragments of a longer sum in two parts would not stay in a thread's registers.
const SHALLOW_DEPTHS: [usize; 2] = [QUAD_DEPTH, 2 * QUAD_DEPTH];
/// The rows of a tile, and its subgroups. The rules take the first, whose list of tiles the FFN's other products share.
const SHALLOW_SHAPES: [[usize; 2]; 3] = [[128, 4], [256, 4], [256, 2]];

const NARROW_COLS: usize = 32;
/// The rows and the depth of a tile, and its subgroups. The rules take the first.
const NARROW_SHAPES: [[usize; 3]; 3] = [[128, 64, 4], [256, 64, 8], [256, 128, 8]];
/// With fewer rows a product, most tiles would be partly empty.
const LEAST_NARROW_ROWS: usize = 512;

#[derive(Default)]
pub(super) struct Thin {
    /// The tilings that suit the problem, best first.
    pub suitable: Vec<Tiling>,
    /// What the rules choose for these operands at any size.
    pub reachable: Vec<Tiling>,
}

impl Thin {
    pub fn new(capabilities: &Capabilities, dtype: DType, operands: Operands, problem: Problem) -> Self {
        if !capabilities.has_quad_layout || capabilities.fragment_for(dtype).is_err() {
            return Self::default();
        }
        let fits = |tiling: &Tiling| {
            threads(*tiling) <= capabilities.workgroup_threads
                && stage_bytes(*tiling) + operands.reserved_bytes <= capabilities.workgroup_bytes
        };
        if operands.allow_narrow_loop() && problem.depth > 0 {
            let tilings: Vec<_> = NARROW_SHAPES.into_iter().map(narrow).filter(fits).collect();
            let suits = problem.cols <= NARROW_COLS && problem.rows >= LEAST_NARROW_ROWS;
            let reachable = tilings.first().copied().into_iter().collect();
            return Self { suitable: if suits { tilings } else { Vec::new() }, reachable };
        }
        let holds_the_sum = |depth: &usize| {
            operands.allow_shallow_loop() && operands.most_depth.is_some_and(|most| most <= *depth)
        };
        let depths = SHALLOW_DEPTHS.into_iter().filter(holds_the_sum);
        let at = |depth| SHALLOW_SHAPES.into_iter().map(move |shape| shallow(shape, depth)).filter(fits);
        Self {
            suitable: depths.clone().take(1).flat_map(at).collect(),
            reachable: depths.filter_map(|depth| at(depth).next()).collect(),
        }
    }
}

fn shallow([rows, subgroups]: [usize; 2], depth: usize) -> Tiling {
    Tiling::matrix(QUAD_SIDE, [rows, subgroups * SHALLOW_SUBGROUP_COLS, depth], [1, subgroups])
        .staged(Staging::Shallow)
}

fn narrow([rows, depth, subgroups]: [usize; 3]) -> Tiling {
    Tiling::matrix(QUAD_SIDE, [rows, NARROW_COLS, depth], [subgroups, 1]).staged(Staging::Narrow)
}

fn threads(tiling: Tiling) -> usize {
    tiling.grid[0] * tiling.grid[1] * QUAD_LANES
}

/// The narrow loop has two buffers of both right operands, in 16 bits.
fn stage_bytes(tiling: Tiling) -> usize {
    if tiling.staging == Staging::Narrow { 2 * 2 * tiling.cols * tiling.depth * 2 } else { 0 }
}

/// Gives a kernel that includes `shaders/gemm/multiply.wgsl` all that the loop needs.
pub(super) fn complete(
    shader: Shader,
    tiling: Tiling,
    capabilities: &Capabilities,
    operands: Operands,
) -> Shader {
    let (shader, units): (_, &[_]) = match capabilities.emulates_matrices {
        true => (shader, &["units/emulated", "units/emulated_elements"]),
        false => (shader.with("fragment", QUAD_SIDE), &["units/matrix", "units/elements", "units/lanes"]),
    };
    let driver = if tiling.staging == Staging::Narrow { "drivers/narrow" } else { "drivers/shallow" };
    shader
        .with("parts", [units, &["drivers/thin", driver]].concat())
        .constants(crate::parts::long_sums::Promotion::default())
        .with("tiling", tiling)
        .with("operands", operands)
        .with("is_packed", false)
        .with("threads", threads(tiling))
        .with("smem_chunks", 0)
        .with("block_ms", [tiling])
}
