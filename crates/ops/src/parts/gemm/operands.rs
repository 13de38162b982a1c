//! The options of a product that a kernel's data decides. The kernel sees those that serde does not skip.

use serde::Serialize;
use wgsparse_gpu::quant::Packing;
use wgsparse_gpu::{DType, Planner, WeightFormat};

use super::{MainLoop, suits_matrices};

/// A weight and its remainder are good to 16 bits in bf16, which a product's bound allows from this K on.
const LEAST_TERMS_WITH_REMAINDER: usize = 256;

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Operands {
    /// A chunk of the left operand runs along the result's rows, not along k.
    pub left_mn_major: bool,
    /// A chunk of the right operand runs along the result's columns, not along k.
    pub right_mn_major: bool,
    /// There is a `second` right operand, with functions of its own, and `store_result` takes the result of each.
    /// Gate and up meet this way.
    pub two_rights: bool,
    /// The sum has two parts of `tile.k` terms each. Their right operands are two tensors, so the loop names
    /// the part in `tile.piece`, as it would a binding.
    pub two_parts: bool,
    /// `left_k_offset` or `right_k_offset` reads a table, and so is evaluated a step before its loads.
    pub looks_up: bool,
    /// The sum leaves out the first `tile.skipped` of k, fewer than a chunk, to start off a chunk's edge.
    pub skips: bool,
    /// Every sum is whole steps, so the loop needs no masks. On a cold cache, even code that is skipped costs time.
    pub has_whole_steps: bool,
    /// `store_result` ends with a `ResultInput`: what `result_input(tile, row, col)` loaded for it, well before.
    pub result_inputs: bool,
    /// Above zero, the kernel has its own `store_tile`, which passes this many rows of results through shared memory at a
    /// time. Only the direct and the stationary loop allow it.
    pub gathered_rows: usize,
    /// Above one, `tile.piece` says which of this many bindings holds the tile's right operands.
    pub right_pieces: usize,
    /// Those bindings are an array, so that no load needs a branch.
    #[serde(skip)]
    pub indexes_pieces: bool,
    /// How the right operand and the second are quantized. Matrix units get such weights rounded to the type.
    #[serde(skip)]
    pub packings: [Option<Packing>; 2],
    /// The second operand is what that rounding took from the right one. The library adds the two results.
    pub has_remainder: bool,
    /// `load_left` gives raw words, which the kernel's `widen_left` makes a chunk of on their way to shared memory.
    pub widens_left: bool,
    /// The product has the bound of a chain, and so may take longer sums on matrix units.
    pub is_in_chain: bool,
    /// The right operand is a layer's weights, and the left one may have very few rows. Packed weights imply it.
    #[serde(skip)]
    pub may_be_skinny: bool,
    /// The product takes the FMA loop, whatever the device has.
    #[serde(skip)]
    pub avoids_matrices: bool,
    /// No `tile.k` is above this. A short enough sum can take the stationary loop.
    #[serde(skip)]
    pub most_k: Option<usize>,
    /// Shared memory that the kernel itself takes.
    #[serde(skip)]
    pub reserved_bytes: usize,
}

impl Operands {
    /// For a single product with the weights of `packings[0]` and sums of `k` terms. Its bound leaves no room to round
    /// quantized weights, as matrix units need them. So they get a remainder, or else the FMA loop.
    pub(crate) fn keeping_weights_exact(self, planner: &mut Planner, format: WeightFormat, k: usize) -> Self {
        let is_exact =
            !format.is_quantized() || (format, planner.dtype()) == (WeightFormat::Mxfp4, DType::Bf16);
        if !suits_matrices(planner, k, 1) || is_exact {
            return self;
        }
        if k < LEAST_TERMS_WITH_REMAINDER {
            planner.note(format!(
                "quantized sums of under {LEAST_TERMS_WITH_REMAINDER} terms take the FMA loop, to keep their bound"
            ));
            return Self { avoids_matrices: true, ..self };
        }
        Self { two_rights: true, has_remainder: true, packings: [self.packings[0]; 2], ..self }
    }

    /// As a loop takes them. The skinny one rounds no weight, and so has no remainder.
    pub(super) fn in_loop(self, main_loop: MainLoop) -> Self {
        match main_loop == MainLoop::Skinny && self.has_remainder {
            true => {
                Self { two_rights: false, has_remainder: false, packings: [self.packings[0], None], ..self }
            }
            false => self,
        }
    }

    /// The left and the right orientation, as BLAS would name a row-major product.
    pub fn orientation(&self) -> &'static str {
        match (self.left_mn_major, self.right_mn_major) {
            (false, false) => "nt",
            (false, true) => "nn",
            (true, false) => "tt",
            (true, true) => "tn",
        }
    }

    /// Whether a loop has the options that these operands need.
    pub(super) fn suit(&self, main_loop: MainLoop) -> bool {
        let is_plain = !(self.looks_up || self.skips || self.widens_left);
        let is_simple = is_plain && !self.left_mn_major;
        // The direct loop cannot switch on `tile.piece`, and its right operands share their slices.
        let are_alike = !self.two_rights || self.packings[0].is_some() == self.packings[1].is_some();
        let can_stream = is_simple && !self.right_mn_major && self.right_branches() <= 1 && are_alike;
        match main_loop {
            MainLoop::Smem => true,
            MainLoop::Direct if self.right_mn_major => {
                is_plain && self.right_branches() <= 1 && !self.two_rights
            }
            MainLoop::Direct => can_stream,
            MainLoop::DirectLeft => can_stream && !self.is_packed() && self.right_pieces <= 1,
            MainLoop::Skinny => can_stream && !self.two_parts && (self.may_be_skinny || self.is_packed()),
            MainLoop::Stationary => is_simple && !(self.two_rights || self.result_inputs || self.is_packed()),
        }
    }

    pub(super) fn is_packed(&self) -> bool {
        self.packings.iter().any(Option::is_some)
    }

    /// The values of `tile.piece` that a right operand's loads branch on.
    pub(super) fn right_branches(&self) -> usize {
        if self.two_parts || self.indexes_pieces { self.sum_parts() } else { self.right_pieces }
    }

    pub fn sum_parts(&self) -> usize {
        1 + usize::from(self.two_parts)
    }

    pub(super) fn rights(&self) -> usize {
        1 + usize::from(self.two_rights)
    }
}
