// sums[split, n, d] = Σ factors[row, n] · source[token, d], over one split of one group's rows. With (d_hidden, x) that
// gives the gradients of w_gate and w_up, and with (hidden, dy) that of w_down. factors is [rows, SIDES · padded_width],
// and source is [tokens, D].
//
// Splitting the sum spreads a popular group over the device. A workgroup owns one tile of one split.

#include "lib/gemm.wgsl"
#include "swiglu/params.wgsl"
#include "swiglu/gather.wgsl"
#include "swiglu/scaled_rows.wgsl"
{{ tensor_list("scaled", ["factors"]) }}
{{ input("source") }}
{{ output("sums", "vec4<f32>") }}

// A split's first row, and the end of its group's rows.
#if CHOICES
{{ input("tiles") }}
fn rows_from(split: u32) -> vec2<u32> { return load_tiles(tiles_row(split)).yz; }
#else
fn rows_from(split: u32) -> vec2<u32> { return vec2(split * params.split_rows, params.rows); }
#endif

struct Tile { rows: u32, cols: u32, k: u32, start: u32, split: u32, row: u32, col: u32, factor: f32 }

fn neurons() -> u32 { return SIDES * params.padded_width; }

fn left_row_offset(tile: Tile, row: u32) -> u32 { return factors_row(tile.start) + (tile.row + row) / PER_CHUNK; }
fn left_k_offset(tile: Tile, k: u32) -> u32 { return k * factors_pitch(); }
fn right_col_offset(tile: Tile, col: u32) -> u32 { return (tile.col + col) / PER_CHUNK; }
fn right_k_offset(tile: Tile, k: u32) -> u32 { return source_row(token_at(tile.start + k)); }

fn load_left(tile: Tile, address: u32) -> vec4<u32> { return load_factors(address); }
fn load_right(tile: Tile, address: u32) -> vec4<u32> { return load_source(address); }

fn store_result(tile: Tile, row: u32, col: u32, values: Values) {
    write_sums(sums_row(tile.split * neurons() + tile.row + row), tile.col + col, params.d, values * tile.factor);
}

fn compute_tile(workgroup: vec3<u32>) {
    let tiles_each = div_ceil(neurons(), BLOCK_M) * div_ceil(params.d, BLOCK_N);
    let split = workgroup_index(workgroup) / tiles_each;
    let rows = rows_from(split);
    if CHOICES > 0u && rows.y == 0u { return; }
    let at = tile_in_matrix(workgroup_index(workgroup) % tiles_each, neurons(), params.d);
    var factor = 1.0;
    // The rows have been aligned.
    if IS_F16 { factor = factor_of(scaled_summary().y); }
    multiply(Tile(at.rows, at.cols, min(params.split_rows, rows.y - rows.x), rows.x, split, at.row, at.col, factor));
}
