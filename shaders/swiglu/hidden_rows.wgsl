// The scratch tensors `hidden_tensors`, whose rows one product writes and the next reads as an operand.
//
// Their values may lie far outside the range of f16, so there each row is scaled by a power of two, its `shift`: a value
// is what is stored times 2^(shift + USUAL_EXPONENT). Most rows have none. A chunk that is too large or too small for
// that takes a shift of its own, and marks itself and its row. rescale.wgsl then gives the row its largest shift.
//
// Such a tensor has `scratch_rows` rows of values, as many of marks, a summary, and a chunk for each row. A mark and a
// row's chunk are (shift, MARKED), and the summary is (whether any row has a shift, the shift of aligned rows).
#if IS_F16

const USUAL_EXPONENT = -10;
// The exponent of the largest value in a chunk without a shift. Even the least leaves the others 2¹⁷ of range at full
// precision, and the most cannot be rounded to infinity.
const LEAST_USUAL = -7;
const MOST_USUAL = 14 + USUAL_EXPONENT;
const LEAST_SHIFT = -104;
const MARKED = 1u;

fn largest_size(values: Values) -> f32 {
    let four = max(abs(values[0]), abs(values[1]));
    return max(max(four.x, four.y), max(four.z, four.w));
}

fn factor_of(shift: u32) -> f32 { return two_to(bitcast<i32>(shift) + USUAL_EXPONENT); }
#endif
#for name, is_written in hidden_tensors
#if IS_F16

fn {{ name }}_summary() -> u32 { return {{ name }}_row(2u * params.scratch_rows); }
fn {{ name }}_shift_at(row: u32) -> u32 { return {{ name }}_summary() + 1u + row; }
#endif
#if not is_written

fn {{ name }}_has_shifts() -> bool { return {{ "load_" ~ name ~ "(" ~ name ~ "_summary()).x != 0u" if IS_F16 else "false" }}; }

// The true sums, from those of a row's stored values.
fn unscaled_by_{{ name }}(sums: Values, row: u32, has_shifts: bool) -> Values {
    #if IS_F16
    var shift = 0u;
    if has_shifts { shift = load_{{ name }}({{ name }}_shift_at(row)).x; }
    return sums * factor_of(shift);
    #else
    return sums;
    #endif
}
#else

// For the tile that starts at this row and column.
fn begin_{{ name }}(row: u32, col: u32) {
    #if IS_F16
    if (row | col) == 0u { store_{{ name }}({{ name }}_summary(), vec4(0u)); }
    #endif
}

// The first `count` of the values are real.
fn put_{{ name }}(row: u32, col: u32, count: u32, all_values: Values) {
    #if IS_F16
    let values = {{ "keep_first(all_values, count)" if has_ragged_rows else "all_values" }};
    let exponent = exponent_of(largest_size(values));
    // An infinity must not set the scale of other rows.
    let is_unusual = (exponent < LEAST_USUAL) | ((exponent > MOST_USUAL) & (exponent < 128));
    let shift = select(0, max(exponent - MOST_USUAL, LEAST_SHIFT), is_unusual);
    store_{{ name }}({{ name }}_row(row) + col / 8u, pack(values * two_to(-shift - USUAL_EXPONENT)));
    if is_unusual {
        let mark = vec4(bitcast<u32>(shift), MARKED, 0u, 0u);
        store_{{ name }}({{ name }}_row(params.scratch_rows + row) + col / 8u, mark);
        store_{{ name }}({{ name }}_shift_at(row), mark);
    }
    #else
    write_{{ name }}({{ name }}_row(row), col, col + count, all_values);
    #endif
}
#endif
#endfor
