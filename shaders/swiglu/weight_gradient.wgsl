// sums[slice, line, d] = sum of factors[row, line] * source[token, d] over one slice of one group's rows.
// With (d_hidden, x) that gives the gradients of w_gate and w_up, and with (hidden, dy) that of w_down.
//
// Slices spread a popular group over the device. A workgroup owns one tile of one slice.

#include "swiglu/rows.wgsl"
{{ input("factors") }}
{{ input("source") }}
{{ output("sums", "vec4<f32>") }}
#if choices
{{ input("tiles") }}
#endif
#set hidden_tensors = [["factors", false]]
#include "swiglu/hidden_rows.wgsl"

struct Tile { rows: u32, cols: u32, depth: u32, start: u32, slice: u32, line: u32, col: u32, factor: f32 }

fn lines() -> u32 { return {{ sides }}u * params.padded_width; }

fn left_mn_offset(tile: Tile, line: u32) -> u32 { return factors_row(tile.start) + (tile.line + line) / PER_CHUNK; }
fn left_k_offset(tile: Tile, k: u32) -> u32 { return k * factors_pitch(); }
fn right_mn_offset(tile: Tile, line: u32) -> u32 { return (tile.col + line) / PER_CHUNK; }
fn right_k_offset(tile: Tile, k: u32) -> u32 { return source_row(token_at(tile.start + k)); }

fn fetch_left(tile: Tile, address: u32) -> vec4<u32> { return load_factors(address); }
fn fetch_right(tile: Tile, address: u32) -> vec4<u32> { return load_source(address); }

fn store_result(tile: Tile, row: u32, col: u32, values: Values) {
    write_sums(sums_row(tile.slice * lines() + tile.line + row), tile.col + col, params.d, values * tile.factor);
}

#include "gemm/multiply.wgsl"
#include "gemm/bands.wgsl"

fn run(index: u32, thread: Thread) {
    let slice_tiles = div_ceil(lines(), BLOCK_M) * div_ceil(params.d, BLOCK_N);
    let slice = index / slice_tiles;
    #if choices
    let rows = load_tiles(tiles_row(slice)).yz;
    if rows.y == 0u { return; }
    #else
    let rows = vec2(slice * params.slice_rows, params.rows);
    #endif
    let at = row_tile_at(0u, corner_in_matrix(index % slice_tiles, lines(), params.d), lines(), params.d);
    // The rows have been aligned.
    let factor = {{ "factor_of(load_factors(factors_summary()).y)" if IS_F16 else "1.0" }};
    multiply(Tile(at.rows, at.cols, min(params.slice_rows, rows.y - rows.x), rows.x, slice, at.row, at.col, factor), thread);
}
