// partial[row, d] = Σ hidden[row, n] · w_down[d, n] + bias[d], over the neurons n of the row's group.
// hidden is [rows, width], and w_down is [D, F] or for experts [E, D, width]. partial is [rows, D]; in the dense block it
// is y itself. A workgroup owns one tile of partial.

#include "lib/weights.wgsl"
#include "swiglu/row_product.wgsl"
#include "swiglu/partial.wgsl"
{{ tensor_list("scaled", ["hidden"]) }}
{{ partial_output() }}

struct Tile { rows: u32, cols: u32, k: u32, row: u32, col: u32, first_chunk: u32, piece: u32, base: u32, group: u32, has_shifts: bool }

fn result_cols() -> u32 { return params.d; }

fn tile_at(at: RowTile) -> Tile {
    let first_chunk = at.group * params.group_cols / PER_CHUNK;
    let start = w_down_start(at.group);
    return Tile(at.rows, at.cols, params.width, at.row, at.col, first_chunk, start.piece, start.base, at.group, has_shifts());
}

fn left_row_offset(tile: Tile, row: u32) -> u32 { return hidden_row(tile.row + row); }
fn left_k_offset(tile: Tile, k: u32) -> u32 { return k / PER_CHUNK; }
fn right_col_offset(tile: Tile, col: u32) -> u32 { return tile.base + w_down_offset(tile.col + col) + tile.first_chunk; }
fn right_k_offset(tile: Tile, k: u32) -> u32 { return k / PER_CHUNK; }

fn load_left(tile: Tile, address: u32) -> vec4<u32> { return load_hidden(address); }
fn load_right(tile: Tile, address: u32) -> vec4<u32> { return fetch_w_down(tile.piece, address); }

#if HAS_BIASES
{{ input("down_bias", "vec4<f32>") }}
fn with_bias(tile: Tile, col: u32, values: Values) -> Values { return values + read_down_bias(down_bias_row(tile.group), col, params.d); }
#else
fn with_bias(tile: Tile, col: u32, values: Values) -> Values { return values; }
#endif

fn store_result(tile: Tile, row: u32, col: u32, sums: Values) {
    let values = with_bias(tile, tile.col + col, unscaled(sums, tile.row + row, tile.has_shifts));
    put_partial(tile.row + row, tile.col + col, values);
}
