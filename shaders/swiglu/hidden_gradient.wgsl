// With p = dy[token] . w_down[:, n] and the saved a and u, for the neurons n of the row's group:
// d_hidden[row] = (da, du) = (p * u * silu'(a), p * silu(a)), and hidden[row] = silu(a) * u once more.

#include "swiglu/rows.wgsl"
#include "lib/silu.wgsl"
{{ input("dy") }}
{{ input("w_down") }}
{{ input("activations") }}
{{ output("d_hidden") }}
{{ output("hidden") }}
#set hidden_tensors = [["d_hidden", true], ["hidden", true]]
#include "swiglu/hidden_rows.wgsl"
#set saves = false
#include "swiglu/saved.wgsl"

struct Tile { rows: u32, cols: u32, depth: u32, row: u32, col: u32, group: u32 }

fn result_cols() -> u32 { return params.width; }

fn tile_at(at: RowTile) -> Tile {
    begin_d_hidden(at.row, at.col);
    return Tile(at.rows, at.cols, params.d, at.row, at.col, at.group);
}

fn left_mn_offset(tile: Tile, line: u32) -> u32 { return dy_row(token_at(tile.row + line)); }
fn left_k_offset(tile: Tile, k: u32) -> u32 { return k / PER_CHUNK; }
fn right_mn_offset(tile: Tile, line: u32) -> u32 { return w_down_row(0u) + (tile.group * params.group_cols + tile.col + line) / PER_CHUNK; }
fn right_k_offset(tile: Tile, k: u32) -> u32 { return k * w_down_pitch(); }

fn fetch_left(tile: Tile, address: u32) -> vec4<u32> { return load_dy(address); }
fn fetch_right(tile: Tile, address: u32) -> vec4<u32> { return load_w_down(address); }

fn saved_at(tile: Tile, row: u32, col: u32) -> u32 { return pair_address(pair_at(tile.row + row), tile.col + col); }

fn store_result(tile: Tile, row: u32, col: u32, p: Values, input: ResultInput) {
    let gate = tile.col + col;
    let up = params.padded_width + gate;
    let saved = saved_values(input, tile, row, col);
    let a = saved.a;
    let u = saved.u;
    #for half in range(2)
    let s{{ half }} = sigmoid(a[{{ half }}]);
    let silu{{ half }} = a[{{ half }}] * s{{ half }};
    let da{{ half }} = p[{{ half }}] * u[{{ half }}] * (s{{ half }} + silu{{ half }} * (1.0 - s{{ half }}));
    #endfor
    let count = params.width - gate;
    put_d_hidden(tile.row + row, gate, count, Values(da0, da1));
    put_d_hidden(tile.row + row, up, count, Values(p[0] * silu0, p[1] * silu1));
    put_hidden(tile.row + row, gate, count, Values(silu0 * u[0], silu1 * u[1]));
}

#include "swiglu/row_product.wgsl"
