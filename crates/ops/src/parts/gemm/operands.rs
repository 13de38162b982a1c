//! The options of the main loop that a kernel's data decides.

use serde::Serialize;
use wgsparse_gpu::quant::Packing;

use super::loader::Source;

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Operands {
    /// A chunk of the left operand runs along the result's rows, not along k.
    pub left_transposed: bool,
    /// A chunk of the right operand runs along the result's columns, not along k.
    pub right_transposed: bool,
    /// There is a `second` right operand, with functions of its own, and `store_result` takes the result of each.
    /// Gate and up meet this way.
    pub two_results: bool,
    /// The sum has two parts of `tile.depth` terms each. The loop sets `tile.piece` to the part that it fetches.
    pub two_depths: bool,
    /// `left_depth` or `right_depth` reads a table, and so is evaluated a step before its loads.
    pub looked_up: bool,
    /// The sum leaves out the first `tile.skipped` of k, fewer than a chunk, to start off a chunk's edge.
    pub skips: bool,
    /// Every sum is whole steps, so the loop needs no masks. On a cold cache, even code that is skipped costs time.
    pub has_whole_steps: bool,
    /// `store_result` ends with a `ResultInput`: what `result_input(tile, row, col)` loaded for it, well before.
    pub result_inputs: bool,
    /// Above one, `tile.piece` says which of this many bindings holds the tile's right operands.
    pub right_pieces: usize,
    /// Those bindings are an array, so that no load needs a branch.
    pub indexes_pieces: bool,
    /// How the right operand and the second are quantized. Matrix units get such weights rounded to the type.
    pub packings: [Option<Packing>; 2],
    /// The second operand is what that rounding took from the right one, times the kernel's `REMAINDER_UNIT`.
    pub has_remainder: bool,
    /// `fetch_left` gives raw words, which the kernel's `widen_left` makes a chunk of when they are staged.
    pub widens_left: bool,
    /// The product has the bound of a chain, and so may take longer sums on matrix units.
    pub is_in_chain: bool,
    /// The product takes the FMA loop, whatever the device has.
    pub avoids_matrices: bool,
    /// No `tile.depth` is above this. A short enough sum takes the shallow loop.
    pub most_depth: Option<usize>,
    /// Shared memory that the kernel itself takes.
    pub reserved_bytes: usize,
}

impl Operands {
    /// The left and the right orientation, as BLAS would name a row-major product.
    pub fn orientation(&self) -> &'static str {
        match (self.left_transposed, self.right_transposed) {
            (false, false) => "nt",
            (false, true) => "nn",
            (true, false) => "tt",
            (true, true) => "tn",
        }
    }

    /// Whether the right operands can go from memory straight into fragments: they run along k, and nothing
    /// puts a branch or a mask into the loop.
    pub(super) fn allow_direct_loads(&self) -> bool {
        let has_branches = self.two_depths || self.skips || self.right_branches() > 1;
        let legs_differ = self.two_results && self.packings[0].is_some() != self.packings[1].is_some();
        !(self.left_transposed || self.right_transposed || self.looked_up || has_branches || legs_differ)
    }

    /// Whether they are plain, the left one runs along k, and the result is only stored.
    pub(super) fn allow_shallow_loop(&self) -> bool {
        let has_extras = self.two_results || self.result_inputs || self.looked_up || self.skips;
        !(has_extras || self.left_transposed || self.is_packed())
    }

    /// Whether there are two plain right ones, each in one binding, and all run along k.
    pub(super) fn allow_narrow_loop(&self) -> bool {
        self.two_results && self.allow_direct_loads() && !self.is_packed() && self.right_pieces <= 1
    }

    pub(super) fn is_packed(&self) -> bool {
        self.packings.iter().any(Option::is_some)
    }

    /// The values of `tile.piece` that a right operand's loads branch on.
    fn right_branches(&self) -> usize {
        if self.two_depths || self.indexes_pieces { self.sum_parts() } else { self.right_pieces }
    }

    /// The left operand, and the right ones.
    pub(super) fn sources(&self) -> (Source, Vec<Source>) {
        let left = Source {
            operand: "left",
            is_left: true,
            extent: "rows",
            is_transposed: self.left_transposed,
            pieces: 1,
            format: "plain",
            packing: None,
        };
        let right = |(operand, packing): (_, Option<_>)| Source {
            operand,
            is_left: false,
            extent: "cols",
            is_transposed: self.right_transposed,
            pieces: self.right_branches(),
            format: if packing.is_some() { "packed" } else { "plain" },
            packing,
        };
        (left, ["right", "second"].into_iter().zip(self.packings).take(self.results()).map(right).collect())
    }

    pub fn sum_parts(&self) -> usize {
        1 + usize::from(self.two_depths)
    }

    pub(super) fn results(&self) -> usize {
        1 + usize::from(self.two_results)
    }
}
