//! The host's side of the unstaged loop (`shaders/gemm/unstaged/multiply.wgsl`).

use serde::Serialize;
use std::fmt;
use wgsparse_gpu::{Capabilities, DType, QUAD_LANES, QUAD_SIDE, Shader};

use super::Operands;
use crate::parts::long_sums::Promotion;

/// The chunks of sums that a thread offers at once. More would leave room for too few workgroups on a core.
const ROUND_CHUNKS: usize = 4;

/// A worker's tile, and how workers make up a workgroup. All counts are powers of two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub(crate) struct Teams {
    pub rows: usize,
    pub cols: usize,
    /// The k of one step.
    pub depth: usize,
    /// The workers that share a tile's sum.
    pub slices: usize,
    /// A workgroup's tiles, down and across.
    pub grid: [usize; 2],
    /// The workgroups that follow each other along the dense dimension of a result that has one.
    pub band: usize,
    /// Whether the lanes load a transposed operand in whole cache lines, and then pass the words on.
    pub shuffles_loads: bool,
    /// For each operand, whether the next step's loads are in flight while one is multiplied.
    pub fetches_ahead: [bool; 2],
}

/// What one load or store moves.
#[derive(Serialize)]
struct Run {
    /// Its elements.
    run: usize,
    /// Its WGSL type, and that type's share of a chunk.
    words: &'static str,
    swizzle: &'static str,
}

impl Run {
    fn new(run: usize, dtype: DType) -> Self {
        let (words, swizzle) = match run * dtype.size() {
            4 => ("u32", ".x"),
            8 => ("vec2<u32>", ".xy"),
            _ => ("vec4<u32>", ""),
        };
        Self { run, words, swizzle }
    }
}

#[derive(Serialize)]
struct Operand {
    name: &'static str,
    tensor: &'static str,
    lines: usize,
    is_transposed: bool,
    is_shuffled: bool,
    is_ahead: bool,
    #[serde(flatten)]
    run: Run,
    /// Of one lane in one step.
    loads: usize,
}

impl Teams {
    /// A workgroup of one worker, with a tile of (rows, cols, depth).
    pub fn single([rows, cols, depth]: [usize; 3]) -> Self {
        Self {
            rows,
            cols,
            depth,
            slices: 1,
            grid: [1, 1],
            band: 1,
            shuffles_loads: false,
            fetches_ahead: [false; 2],
        }
    }

    /// Whether the device has a form of the loop for this type and orientation.
    pub fn are_possible(capabilities: &Capabilities, dtype: DType, operands: Operands) -> bool {
        match dtype {
            DType::F32 => operands.right_transposed,
            _ => capabilities.has_quad_layout && capabilities.fragment_for(dtype).is_ok(),
        }
    }

    fn lanes(self, dtype: DType) -> usize {
        if dtype == DType::F32 { self.cols / 4 } else { QUAD_LANES }
    }

    pub fn threads(self, dtype: DType) -> usize {
        self.lanes(dtype) * self.slices * self.grid[0] * self.grid[1]
    }

    pub fn fit(self, capabilities: &Capabilities, dtype: DType) -> bool {
        let sides = if dtype == DType::F32 { 4..=usize::MAX } else { 16..=64 };
        let can_shuffle = dtype != DType::F32 || !self.shuffles_loads;
        let bytes = if self.slices > 1 { 16 * ROUND_CHUNKS * self.threads(dtype) } else { 0 };
        [self.rows, self.cols, self.depth].iter().all(|side| sides.contains(side))
            && self.threads(dtype) <= capabilities.workgroup_threads
            && can_shuffle
            && bytes <= capabilities.workgroup_bytes
    }

    /// Gives a kernel that includes the loop all that it needs, for sums of up to `terms` terms.
    pub fn complete(
        self,
        mut shader: Shader,
        capabilities: &Capabilities,
        dtype: DType,
        operands: Operands,
        terms: usize,
    ) -> Shader {
        let on_matrices = dtype != DType::F32;
        let promotion = Promotion::of(
            dtype,
            if on_matrices { 0 } else { terms.div_ceil(self.slices * self.depth) },
            self.depth,
        );
        let operand = |name, tensor, lines: usize, is_transposed: bool, is_ahead| {
            let (run, elements) = match (on_matrices, is_transposed) {
                (true, true) => (lines / 8, lines * self.depth / QUAD_LANES),
                (true, false) => ((self.depth / 4).min(8), lines * self.depth / QUAD_LANES),
                (false, _) => (4, if name == "left" { lines } else { 4 } * self.depth),
            };
            // A quad's share of fewer lines is one word, and the subgroup's load is then served at once.
            let is_shuffled = self.shuffles_loads && is_transposed && lines >= 32;
            Operand {
                name,
                tensor,
                lines,
                is_transposed,
                is_shuffled,
                is_ahead,
                run: Run::new(run, dtype),
                loads: elements / run,
            }
        };
        let result_run = self.cols / if on_matrices { 8 } else { self.lanes(dtype) };
        let runs = self.rows * self.cols / self.lanes(dtype) / result_run;
        let is_emulated = on_matrices && capabilities.emulates_matrices;
        let parts: &[_] = match (on_matrices, is_emulated) {
            (false, _) => &["unstaged/fma"],
            (true, false) => &["units/matrix", "units/elements", "units/lanes", "unstaged/matrix"],
            (true, true) => &["units/emulated", "units/emulated_elements", "unstaged/matrix"],
        };
        if on_matrices && !is_emulated {
            shader = shader.with("fragment", QUAD_SIDE);
        }
        shader
            .with("teams", self)
            .with("parts", parts)
            .constants(promotion)
            .with("emulated", is_emulated)
            .with("is_packed", false)
            .with("lanes", self.lanes(dtype))
            .with("left", operand("left", "a", self.rows, operands.left_transposed, self.fetches_ahead[0]))
            .with("right", operand("right", "b", self.cols, operands.right_transposed, self.fetches_ahead[1]))
            .with("result", Run::new(result_run, dtype))
            .with("runs", runs)
            .with("round_runs", runs.min(ROUND_CHUNKS / result_run.div_ceil(4)))
            .detail(self)
    }
}

/// Tuning files store this text.
impl fmt::Display for Teams {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { rows, cols, depth, slices, grid: [down, across], .. } = self;
        write!(f, "unstaged {rows}x{cols}x{depth}, {down}x{across} tiles")?;
        let options = [
            (*slices > 1, format!("in {slices} slices")),
            (self.band > 1, format!("in bands of {}", self.band)),
            (self.shuffles_loads, "shuffling".into()),
            (self.fetches_ahead[0], "left ahead".into()),
            (self.fetches_ahead[1], "right ahead".into()),
        ];
        options.into_iter().filter(|(applies, _)| *applies).try_for_each(|(_, words)| write!(f, ", {words}"))
    }
}
