// The scratch tensors whose rows one product writes and the next reads as an operand. A kernel lists its own as `scaled`.
//
// Their values may lie far outside the range of f16, so there each row is scaled by a power of two, its `shift`: a value
// is what is stored times 2^(shift + USUAL_EXPONENT). Most rows have none. A chunk that is too large or too small for
// that takes a shift of its own, and marks itself and its row. rescale.wgsl then gives the row its largest shift.
//
// Such a tensor has `scratch_rows` rows of values, as many of marks, a summary, and a chunk for each row. A mark and a
// row's chunk are (shift, MARKED), and the summary is (whether any row has a shift, the shift of aligned rows).

#include "lib/tensor_list.wgsl"

const USUAL_EXPONENT = -10;
// The exponent of the largest value in a chunk without a shift. Even the least leaves the others 2¹⁷ of range at full
// precision, and the most cannot be rounded to infinity.
const LEAST_USUAL = -7;
const MOST_USUAL = 14 + USUAL_EXPONENT;
const LEAST_SHIFT = -104;
const MARKED = 1u;

// The summary starts this row, and the rows' chunks follow it.
fn summary_row() -> u32 { return 2u * params.scratch_rows; }
fn factor_of(shift: u32) -> f32 { return two_to(bitcast<i32>(shift) + USUAL_EXPONENT); }

// The rest is for a kernel that reads one such tensor.
fn scaled_summary() -> vec4<u32> { return load_scaled(0u, summary_row(), 0u); }
fn row_shift(row: u32) -> vec4<u32> { return load_scaled(0u, summary_row(), 1u + row); }
fn has_shifts() -> bool { return IS_F16 && scaled_summary().x != 0u; }

// The true sums, from those of a row's stored values.
fn unscaled(sums: Values, row: u32, with_shifts: bool) -> Values {
    if !IS_F16 { return sums; }
    var shift = 0u;
    if with_shifts { shift = row_shift(row).x; }
    return sums * factor_of(shift);
}
