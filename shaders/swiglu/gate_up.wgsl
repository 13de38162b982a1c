// hidden[row, n] = activate(a, u), with a = x[token] · w_gate[n] and u = x[token] · w_up[n], for the neurons n of the
// row's group. x is [tokens, D], and is gathered as it is loaded. The weights are [F, D], and hidden is [rows, width].
// For training, a and u are saved in `activations`. A workgroup owns one tile of hidden.

#include "lib/weights.wgsl"
#include "swiglu/row_product.wgsl"
#include "swiglu/gather.wgsl"
#include "swiglu/activation.wgsl"
#include "swiglu/put_scaled.wgsl"
{{ input("x") }}
{{ tensor_list("scaled", ["hidden"], are_outputs=true) }}

const HIDDEN = 0u;

struct Tile { rows: u32, cols: u32, k: u32, row: u32, col: u32, piece: u32, base: u32, up_base: u32, group: u32 }

fn result_cols() -> u32 { return params.width; }

fn tile_at(at: RowTile) -> Tile {
    begin_scaled(HIDDEN, at.row, at.col);
    let gate = w_gate_start(at.group);
    return Tile(at.rows, at.cols, params.d, at.row, at.col, gate.piece, gate.base, w_up_start(at.group).base, at.group);
}

fn left_row_offset(tile: Tile, row: u32) -> u32 { return x_row(token_at(tile.row + row)); }
fn left_k_offset(tile: Tile, k: u32) -> u32 { return k / PER_CHUNK; }
fn right_col_offset(tile: Tile, col: u32) -> u32 { return tile.base + w_gate_offset(tile.col + col); }
fn right_k_offset(tile: Tile, k: u32) -> u32 { return k / PER_CHUNK; }
fn second_col_offset(tile: Tile, col: u32) -> u32 { return tile.up_base + w_up_offset(tile.col + col); }
fn second_k_offset(tile: Tile, k: u32) -> u32 { return k / PER_CHUNK; }

fn load_left(tile: Tile, address: u32) -> vec4<u32> { return load_x(address); }
fn load_right(tile: Tile, address: u32) -> vec4<u32> { return fetch_w_gate(tile.piece, address); }
fn load_second(tile: Tile, address: u32) -> vec4<u32> { return fetch_w_up(tile.piece, address); }

#if HAS_BIASES
{{ input("gate_bias", "vec4<f32>") }}
{{ input("up_bias", "vec4<f32>") }}

fn with_biases(tile: Tile, neuron: u32, gate: Values, up: Values) -> array<Values, 2> {
    let a = gate + read_gate_bias(gate_bias_row(tile.group), neuron, params.width);
    return array(a, up + read_up_bias(up_bias_row(tile.group), neuron, params.width));
}
#else
fn with_biases(tile: Tile, neuron: u32, gate: Values, up: Values) -> array<Values, 2> { return array(gate, up); }
#endif

// Gives a and u.
fn store_activated(tile: Tile, row: u32, neuron: u32, gate: Values, up: Values) -> array<Values, 2> {
    let both = with_biases(tile, neuron, gate, up);
    let values = Values(activate(both[0][0], both[1][0]), activate(both[0][1], both[1][1]));
    put_scaled(HIDDEN, tile.row + row, neuron, params.width - neuron, values);
    return both;
}

#if RESULT_INPUTS
#include "swiglu/saved.wgsl"
{{ output("activations") }}

// The row's pair.
alias ResultInput = u32;
fn result_input(tile: Tile, row: u32, col: u32) -> u32 { return pair_at(tile.row + row); }

fn save(at: u32, a: Values, u: Values) {
    if !IS_F16 {
        write_activations(at, 0u, 8u, a);
        write_activations(at + part_chunks(), 0u, 8u, u);
        return;
    }
    let largest = vec2(exponent_of(largest_size(a)), exponent_of(largest_size(u)));
    // An infinity must not set the scale of its neighbours.
    let is_unusual = (largest < vec2(LEAST_USUAL)) | ((largest > vec2(14 + USUAL_SAVED_EXPONENT)) & (largest < vec2(128)));
    let exponents = select(vec2(USUAL_SAVED_EXPONENT), max(largest - 14, vec2(LEAST_SHIFT)), is_unusual);
    store_activations(at + select(0u, 2u * part_chunks(), any(is_unusual)), pack(a * two_to(-exponents.x)));
    store_activations(at + part_chunks(), pack(u * two_to(-exponents.y)));
    if any(is_unusual) { store_activations(at, vec4(MOVED, bitcast<vec2<u32>>(exponents), 0u)); }
}

fn store_result(tile: Tile, row: u32, col: u32, gate: Values, up: Values, pair: u32) {
    let both = store_activated(tile, row, tile.col + col, gate, up);
    if params.saves != 0u { save(pair_address(pair, tile.col + col), both[0], both[1]); }
}
#else
fn store_result(tile: Tile, row: u32, col: u32, gate: Values, up: Values) { store_activated(tile, row, tile.col + col, gate, up); }
#endif
