// hidden[row, n] = activate(a, u), with a = x[token] . w_gate[n] and u = x[token] . w_up[n] for the neurons n of
// the row's group. x is gathered as it is loaded. For training, a and u are saved in `activations`.

#include "swiglu/rows.wgsl"
#include "swiglu/activation.wgsl"
{{ input("x") }}
#if has_biases
{{ input("gate_bias", "vec4<f32>") }}
{{ input("up_bias", "vec4<f32>") }}
#endif
{{ output("hidden") }}
#if may_save
{{ output("activations") }}
#endif
#include "lib/weights.wgsl"
#set hidden_tensors = [["hidden", true]]
#include "swiglu/hidden_rows.wgsl"
#if may_save
#set saves = true
#include "swiglu/saved.wgsl"
#endif

struct Tile { rows: u32, cols: u32, depth: u32, row: u32, col: u32, piece: u32, base: u32, up_base: u32, group: u32 }

fn result_cols() -> u32 { return params.width; }

fn tile_at(at: RowTile) -> Tile {
    begin_hidden(at.row, at.col);
    let gate = w_gate_start(at.group);
    return Tile(at.rows, at.cols, params.d, at.row, at.col, gate.piece, gate.base, w_up_start(at.group).base, at.group);
}

fn left_mn_offset(tile: Tile, line: u32) -> u32 { return x_row(token_at(tile.row + line)); }
fn left_k_offset(tile: Tile, k: u32) -> u32 { return k / PER_CHUNK; }
fn right_mn_offset(tile: Tile, line: u32) -> u32 { return tile.base + w_gate_offset(tile.col + line); }
fn right_k_offset(tile: Tile, k: u32) -> u32 { return k / PER_CHUNK; }
fn second_mn_offset(tile: Tile, line: u32) -> u32 { return tile.up_base + w_up_offset(tile.col + line); }
fn second_k_offset(tile: Tile, k: u32) -> u32 { return k / PER_CHUNK; }

fn fetch_left(tile: Tile, address: u32) -> vec4<u32> { return load_x(address); }
fn fetch_right(tile: Tile, address: u32) -> vec4<u32> { return fetch_w_gate(tile.piece, address); }
fn fetch_second(tile: Tile, address: u32) -> vec4<u32> { return fetch_w_up(tile.piece, address); }

#if may_save
alias ResultInput = u32;
fn result_input(tile: Tile, row: u32, col: u32) -> u32 { return pair_at(tile.row + row); }
#endif

fn store_result(tile: Tile, row: u32, col: u32, gate: Values, up: Values{{ ", pair: u32" if may_save else "" }}) {
    let neuron = tile.col + col;
    let a = gate{{ " + read_gate_bias(gate_bias_row(tile.group), neuron, params.width)" if has_biases else "" }};
    let u = up{{ " + read_up_bias(up_bias_row(tile.group), neuron, params.width)" if has_biases else "" }};
    put_hidden(tile.row + row, neuron, params.width - neuron, Values(activate(a[0], u[0]), activate(a[1], u[1])));
    #if may_save
    if params.saves != 0u { save(pair_address(pair, neuron), Saved(a, u)); }
    #endif
}

#include "swiglu/row_product.wgsl"
