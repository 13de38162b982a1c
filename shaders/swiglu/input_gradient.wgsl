// partial[row] = sum of da[row, n] * w_gate[n] + du[row, n] * w_up[n] over the neurons n of the row's group.
// In the dense block, `partial` is dx itself.

#include "swiglu/params.wgsl"
{{ input("d_hidden") }}
{{ input("w_gate") }}
{{ input("w_up") }}
{{ output("partial", "vec4<f32>" if wide_partial else "vec4<u32>") }}
#set hidden_tensors = [["d_hidden", false]]
#include "swiglu/hidden_rows.wgsl"

// The main loop sets `piece`: 0 in the steps over the gate, and 1 in those over up.
struct Tile { rows: u32, cols: u32, depth: u32, row: u32, col: u32, first_neuron: u32, piece: u32, has_shifts: bool }

fn result_cols() -> u32 { return params.d; }

fn tile_at(at: RowTile) -> Tile {
    return Tile(at.rows, at.cols, params.width, at.row, at.col, (at.group - params.first_group) * params.group_rows, 0u, d_hidden_has_shifts());
}

fn left_mn_offset(tile: Tile, line: u32) -> u32 { return d_hidden_row(tile.row + line); }
fn left_k_offset(tile: Tile, k: u32) -> u32 { return (tile.piece * params.padded_width + k) / PER_CHUNK; }
fn right_mn_offset(tile: Tile, line: u32) -> u32 { return (tile.col + line) / PER_CHUNK; }

fn right_k_offset(tile: Tile, k: u32) -> u32 {
    let neuron = tile.first_neuron + k;
    return select(w_gate_row(0u), w_up_row(0u), tile.piece == 1u) + neuron * select(w_gate_pitch(), w_up_pitch(), tile.piece == 1u);
}

fn fetch_left(tile: Tile, address: u32) -> vec4<u32> { return load_d_hidden(address); }

fn fetch_right(tile: Tile, address: u32) -> vec4<u32> {
    if tile.piece == 0u { return load_w_gate(address); }
    return load_w_up(address);
}

fn store_result(tile: Tile, row: u32, col: u32, sums: Values) {
    let values = unscaled_by_d_hidden(sums, tile.row + row, tile.has_shifts);
    write_partial(partial_row(tile.row + row), tile.col + col, params.d, values);
}

#include "swiglu/row_product.wgsl"
