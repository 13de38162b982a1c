// Writes the tensors of scaled_rows.wgsl. `tensor` is an index into the kernel's list.

fn largest_size(values: Values) -> f32 { return max_of_four(max(abs(values[0]), abs(values[1]))); }

// For the tile that starts at this row and column.
fn begin_scaled(tensor: u32, row: u32, col: u32) {
    if IS_F16 && (row | col) == 0u { store_scaled(tensor, summary_row(), 0u, vec4(0u)); }
}

// The first `count` of the values are real.
fn put_scaled(tensor: u32, row: u32, col: u32, count: u32, all_values: Values) {
    if !IS_F16 {
        write_scaled(tensor, row, col, col + count, all_values);
        return;
    }
    var values = all_values;
    if HAS_RAGGED_ROWS { values = keep_first(values, count); }
    let exponent = exponent_of(largest_size(values));
    // An infinity must not set the scale of other rows.
    let is_unusual = (exponent < LEAST_USUAL) | ((exponent > MOST_USUAL) & (exponent < 128));
    let shift = select(0, max(exponent - MOST_USUAL, LEAST_SHIFT), is_unusual);
    store_scaled(tensor, row, col / 8u, pack(values * two_to(-shift - USUAL_EXPONENT)));
    if is_unusual {
        let mark = vec4(bitcast<u32>(shift), MARKED, 0u, 0u);
        store_scaled(tensor, params.scratch_rows + row, col / 8u, mark);
        store_scaled(tensor, summary_row(), 1u + row, mark);
    }
}
