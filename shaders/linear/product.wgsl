// y = scale · x · transpose(w) + bias + residual, with the tensors of addends.wgsl. A workgroup owns one tile of y.

#include "lib/weights.wgsl"
#include "lib/gemm.wgsl"
#include "linear/addends.wgsl"

struct Tile { rows: u32, cols: u32, k: u32, row: u32, col: u32, piece: u32 }

fn left_row_offset(tile: Tile, row: u32) -> u32 { return x_row(tile.row + row); }
fn left_k_offset(tile: Tile, k: u32) -> u32 { return k / PER_CHUNK; }
fn right_col_offset(tile: Tile, col: u32) -> u32 { return w_row(0u) + w_offset(tile.col + col); }
fn right_k_offset(tile: Tile, k: u32) -> u32 { return k / PER_CHUNK; }

fn load_left(tile: Tile, address: u32) -> vec4<u32> { return load_x(address); }
fn load_right(tile: Tile, address: u32) -> vec4<u32> { return load_w(address); }

alias ResultInput = Values;
fn result_input(tile: Tile, row: u32, col: u32) -> Values { return addends(tile.row + row, tile.col + col); }
fn store_result(tile: Tile, row: u32, col: u32, sums: Values, added: Values) { store_sums(tile.row + row, tile.col + col, scaled_sums(sums) + added); }

fn compute_tile(workgroup: vec3<u32>) {
    let at = tile_in_matrix(workgroup_index(workgroup), params.tokens, params.cols);
    multiply(Tile(at.rows, at.cols, TERMS, at.row, at.col, 0u));
}
