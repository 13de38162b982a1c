// y[token] = scale · table[ids[token]]. table is [vocabulary, d], plain or quantized, and y is [tokens, d], in f32.
// A dispatch binds `rows` rows of the table from `first_row` on, and skips the tokens of others.
// A thread owns eight neighbours in a row of y.

struct Params { first_token: u32, d: u32, vocabulary: u32, first_row: u32, rows: u32, scale: f32 }
@group(0) @binding(0) var<uniform> params: Params;
{{ input("ids", "i32") }}
{{ output("y", "vec4<f32>") }}

#include "lib/weights.wgsl"

fn table_eight(row: u32, col: u32) -> Values {
    #if WEIGHTS[0].packing
    let gain = table_wide_gain();
    return table_values(fetch_packed_table(0u, row, params.d, col / 8u, 1u), 0u, gain) * two_to(-gain);
    #else
    return read_table(row, col, params.d);
    #endif
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let index = workgroup_index(group) * THREADS + thread;
    let token = index / div_ceil(params.d, 8u);
    let col = index % div_ceil(params.d, 8u) * 8u;
    if token >= y_rows() { return; }
    // The ids are one row, or one column.
    let at = select(ids_row(params.first_token + token), ids_row(0u) + params.first_token + token, ids_rows() == 1u);
    let id = clamp(load_ids(at), 0, i32(params.vocabulary) - 1);
    // An earlier row wraps past the last.
    let row = u32(id) - params.first_row;
    if row < params.rows { write_y(y_row(token), col, params.d, table_eight(table_row(0u) + table_offset(row), col) * params.scale); }
}
