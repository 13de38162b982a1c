// With p = dy[token] · w_down[:, n] and the saved a and u, for the neurons n of the row's group:
// d_hidden[row] = (da, du) = (p · u · silu'(a), p · silu(a)), and hidden[row] = silu(a) · u once more.
// dy is [tokens, D], w_down is [D, F], hidden is [rows, width] and d_hidden is twice as wide. A workgroup owns one tile of p.

#include "lib/silu.wgsl"
#include "swiglu/row_product.wgsl"
#include "swiglu/gather.wgsl"
#include "swiglu/put_scaled.wgsl"
#include "swiglu/saved.wgsl"
{{ input("dy") }}
{{ input("w_down") }}
{{ input("activations") }}
{{ tensor_list("scaled", ["d_hidden", "hidden"], are_outputs=true) }}

const D_HIDDEN = 0u;
const HIDDEN = 1u;

struct Tile { rows: u32, cols: u32, k: u32, row: u32, col: u32, group: u32 }

fn result_cols() -> u32 { return params.width; }

fn tile_at(at: RowTile) -> Tile {
    begin_scaled(D_HIDDEN, at.row, at.col);
    return Tile(at.rows, at.cols, params.d, at.row, at.col, at.group);
}

fn left_row_offset(tile: Tile, row: u32) -> u32 { return dy_row(token_at(tile.row + row)); }
fn left_k_offset(tile: Tile, k: u32) -> u32 { return k / PER_CHUNK; }
fn right_col_offset(tile: Tile, col: u32) -> u32 { return w_down_row(0u) + (tile.group * params.group_cols + tile.col + col) / PER_CHUNK; }
fn right_k_offset(tile: Tile, k: u32) -> u32 { return k * w_down_pitch(); }

fn load_left(tile: Tile, address: u32) -> vec4<u32> { return load_dy(address); }
fn load_right(tile: Tile, address: u32) -> vec4<u32> { return load_w_down(address); }

fn saved_at(tile: Tile, row: u32, col: u32) -> u32 { return pair_address(pair_at(tile.row + row), tile.col + col); }

struct Saved { a: Values, u: Values }

#if IS_F16
// They stay chunks until they are used, so that nothing waits for their loads.
struct ResultInput { a: vec4<u32>, u: vec4<u32> }

fn result_input(tile: Tile, row: u32, col: u32) -> ResultInput {
    let at = saved_at(tile, row, col);
    return ResultInput(load_activations(at), load_activations(at + part_chunks()));
}

fn saved_values(input: ResultInput, tile: Tile, row: u32, col: u32) -> Saved {
    var a = input.a;
    var exponents = vec2(USUAL_SAVED_EXPONENT);
    if a.x == MOVED {
        exponents = bitcast<vec2<i32>>(a.yz);
        a = load_activations(saved_at(tile, row, col) + 2u * part_chunks());
    }
    return Saved(unpack(a) * two_to(exponents.x), unpack(input.u) * two_to(exponents.y));
}
#else
alias ResultInput = Saved;

fn result_input(tile: Tile, row: u32, col: u32) -> ResultInput {
    let at = saved_at(tile, row, col);
    return Saved(read_activations(at, 0u, 8u), read_activations(at + part_chunks(), 0u, 8u));
}

fn saved_values(input: ResultInput, tile: Tile, row: u32, col: u32) -> Saved { return input; }
#endif

fn store_result(tile: Tile, row: u32, col: u32, p: Values, input: ResultInput) {
    let saved = saved_values(input, tile, row, col);
    var da: Values;
    var du: Values;
    var activated: Values;
    @unroll for (var half = 0u; half < 2u; half++) {
        let s = sigmoid(saved.a[half]);
        let gate = saved.a[half] * s;
        da[half] = p[half] * saved.u[half] * (s + gate * (1.0 - s));
        du[half] = p[half] * gate;
        activated[half] = gate * saved.u[half];
    }
    let neuron = tile.col + col;
    let count = params.width - neuron;
    put_scaled(D_HIDDEN, tile.row + row, neuron, count, da);
    put_scaled(D_HIDDEN, tile.row + row, params.padded_width + neuron, count, du);
    put_scaled(HIDDEN, tile.row + row, neuron, count, activated);
}
