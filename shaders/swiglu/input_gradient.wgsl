// partial[row] = Σ da[row, n] · w_gate[n] + du[row, n] · w_up[n], over the neurons n of the row's group.
// A row of d_hidden is (da, du), and the weights are [F, D]. partial is [rows, D]; in the dense block it is dx itself.
// A workgroup owns one tile of partial.

#include "swiglu/row_product.wgsl"
#include "swiglu/partial.wgsl"
{{ tensor_list("scaled", ["d_hidden"]) }}
{{ input("w_gate") }}
{{ input("w_up") }}
{{ partial_output() }}

// The loop sets `piece`: 0 in the steps over the gate, and 1 in those over up.
struct Tile { rows: u32, cols: u32, k: u32, row: u32, col: u32, first_neuron: u32, piece: u32, has_shifts: bool }

fn result_cols() -> u32 { return params.d; }

fn tile_at(at: RowTile) -> Tile {
    return Tile(at.rows, at.cols, params.width, at.row, at.col, (at.group - params.first_group) * params.group_rows, 0u, has_shifts());
}

fn left_row_offset(tile: Tile, row: u32) -> u32 { return d_hidden_row(tile.row + row); }
fn left_k_offset(tile: Tile, k: u32) -> u32 { return (tile.piece * params.padded_width + k) / PER_CHUNK; }
fn right_col_offset(tile: Tile, col: u32) -> u32 { return (tile.col + col) / PER_CHUNK; }

fn right_k_offset(tile: Tile, k: u32) -> u32 {
    let neuron = tile.first_neuron + k;
    return select(w_gate_row(0u), w_up_row(0u), tile.piece == 1u) + neuron * select(w_gate_pitch(), w_up_pitch(), tile.piece == 1u);
}

fn load_left(tile: Tile, address: u32) -> vec4<u32> { return load_d_hidden(address); }

fn load_right(tile: Tile, address: u32) -> vec4<u32> {
    if tile.piece == 0u { return load_w_gate(address); }
    return load_w_up(address);
}

fn store_result(tile: Tile, row: u32, col: u32, sums: Values) {
    put_partial(tile.row + row, tile.col + col, unscaled(sums, tile.row + row, tile.has_shifts));
}
