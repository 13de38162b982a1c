// partial[row] = sum of da[row, n] * w_gate[n] + du[row, n] * w_up[n] over the neurons n of the row's group.
// In the dense block, `partial` is dx itself.

#include "swiglu/params.wgsl"
{{ input("d_hidden") }}
{{ input("w_gate") }}
{{ input("w_up") }}
{{ output("partial") }}

struct Tile { rows: u32, cols: u32, depth: u32, row: u32, col: u32, first_neuron: u32 }

fn result_cols() -> u32 { return params.d; }

fn tile_at(at: RowTile) -> Tile {
    return Tile(at.rows, at.cols, params.width, at.row, at.col, (at.group - params.first_group) * params.group_rows);
}

fn left_line(tile: Tile, line: u32) -> u32 { return d_hidden_row(tile.row + line); }
fn left_depth(tile: Tile, k: u32) -> u32 { return k / PER_CHUNK; }
fn right_line(tile: Tile, line: u32) -> u32 { return (tile.col + line) / PER_CHUNK; }
fn right_depth(tile: Tile, k: u32) -> u32 { return w_gate_row(tile.first_neuron + k); }
fn second_depth(tile: Tile, k: u32) -> u32 { return w_up_row(tile.first_neuron + k); }

fn fetch_left(part: u32, address: u32) -> vec4<u32> { return load_d_hidden(address + part * params.padded_width / PER_CHUNK); }

fn fetch_right(part: u32, piece: u32, address: u32) -> vec4<u32> {
    if part == 0u { return load_w_gate(address); }
    return load_w_up(address);
}

fn store_result(tile: Tile, row: u32, col: u32, values: Values) {
    write_partial(partial_row(tile.row + row), tile.col + col, params.d, values);
}

#include "swiglu/row_product.wgsl"
