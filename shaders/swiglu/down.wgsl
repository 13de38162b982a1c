// partial[row, d] = sum of hidden[row, n] * w_down[d, n] over the neurons n of the row's group.
// In the dense block, `partial` is y itself.

#include "swiglu/params.wgsl"
{{ input("hidden") }}
#if has_biases
{{ input("down_bias", "vec4<f32>") }}
#endif
{{ output("partial", "vec4<f32>" if wide_partial else "vec4<u32>") }}
#include "lib/weights.wgsl"
#set hidden_tensors = [["hidden", false]]
#include "swiglu/hidden_rows.wgsl"

struct Tile { rows: u32, cols: u32, depth: u32, row: u32, col: u32, first_chunk: u32, piece: u32, base: u32, group: u32, has_shifts: bool }

fn result_cols() -> u32 { return params.d; }

fn tile_at(at: RowTile) -> Tile {
    let first_chunk = at.group * params.group_cols / PER_CHUNK;
    let start = w_down_start(at.group);
    return Tile(at.rows, at.cols, params.width, at.row, at.col, first_chunk, start.piece, start.base, at.group, hidden_has_shifts());
}

fn left_mn_offset(tile: Tile, line: u32) -> u32 { return hidden_row(tile.row + line); }
fn left_k_offset(tile: Tile, k: u32) -> u32 { return k / PER_CHUNK; }
fn right_mn_offset(tile: Tile, line: u32) -> u32 { return tile.base + w_down_offset(tile.col + line) + tile.first_chunk; }
fn right_k_offset(tile: Tile, k: u32) -> u32 { return k / PER_CHUNK; }

fn fetch_left(tile: Tile, address: u32) -> vec4<u32> { return load_hidden(address); }
fn fetch_right(tile: Tile, address: u32) -> vec4<u32> { return fetch_w_down(tile.piece, address); }

fn store_result(tile: Tile, row: u32, col: u32, sums: Values) {
    let values = unscaled_by_hidden(sums, tile.row + row, tile.has_shifts);
    #if has_biases
    let bias = read_down_bias(down_bias_row(tile.group), tile.col + col, params.d);
    #endif
    write_partial(partial_row(tile.row + row), tile.col + col, params.d, values{{ " + bias" if has_biases else "" }});
}

#include "swiglu/row_product.wgsl"
