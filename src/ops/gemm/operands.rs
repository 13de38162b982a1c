//! The options of the main loop that a kernel's data decides.

use serde::Serialize;

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub(crate) struct Operands {
    /// A chunk of the left operand runs along the result's rows, not along k.
    pub left_transposed: bool,
    /// A chunk of the right operand runs along the result's columns, not along k.
    pub right_transposed: bool,
    /// The right operand has two parts, which give two results for each element:
    /// `store_result` takes both, and `second_line` places the second. Gate and up meet this way.
    pub two_results: bool,
    /// Both operands have two parts, whose products are added; `second_depth` places the second on the right.
    pub two_depths: bool,
    /// `left_depth` or `right_depth` reads a table, and so is evaluated a step before its loads.
    pub looked_up: bool,
    /// The sum leaves out the first `tile.skipped` of k, fewer than a chunk, to start off a chunk's edge.
    pub skips: bool,
    /// `store_result` ends with a `ResultInput`: what `result_input(tile, row, col)` loaded for it, well before.
    pub result_inputs: bool,
    /// Above one, `tile.piece` says which of this many bindings holds the tile's right operand.
    pub right_pieces: usize,
    /// Workgroup memory that the kernel itself takes.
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

    pub(super) fn results(&self) -> usize {
        1 + usize::from(self.two_results)
    }
}
