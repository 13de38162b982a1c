// c[z] = op(a[z]) · op(b[z]), where op(a) is [m, k] and op(b) is [k, n].
// a is [Z, m, k] or [Z, k, m], b is [Z, n, k] or [Z, k, n], and c is [Z, m, n]. A workgroup owns one tile of c.

#include "lib/gemm.wgsl"

struct Params { m: u32, n: u32, k: u32 }
@group(0) @binding(0) var<uniform> params: Params;
{{ input("a") }}
{{ input("b") }}
{{ output("c") }}

struct Tile { rows: u32, cols: u32, k: u32, z: u32, row: u32, col: u32 }

fn left_row_offset(tile: Tile, row: u32) -> u32 {
    if LEFT_MN_MAJOR { return a_row(tile.z * params.k) + (tile.row + row) / PER_CHUNK; }
    return a_row(tile.z * params.m + tile.row + row);
}

fn right_col_offset(tile: Tile, col: u32) -> u32 {
    if RIGHT_MN_MAJOR { return b_row(tile.z * params.k) + (tile.col + col) / PER_CHUNK; }
    return b_row(tile.z * params.n + tile.col + col);
}

fn left_k_offset(tile: Tile, k: u32) -> u32 { return select(k / PER_CHUNK, k * a_pitch(), LEFT_MN_MAJOR); }
fn right_k_offset(tile: Tile, k: u32) -> u32 { return select(k / PER_CHUNK, k * b_pitch(), RIGHT_MN_MAJOR); }

fn load_left(tile: Tile, address: u32) -> vec4<u32> { return load_a(address); }
fn load_right(tile: Tile, address: u32) -> vec4<u32> { return load_b(address); }

fn store_result(tile: Tile, row: u32, col: u32, values: Values) {
    write_c(c_row(tile.z * params.m + tile.row + row), tile.col + col, params.n, values);
}

fn compute_tile(workgroup: vec3<u32>) {
    let tiles = div_ceil(params.m, BLOCK_M) * div_ceil(params.n, BLOCK_N);
    let at = tile_in_matrix(workgroup_index(workgroup) % tiles, params.m, params.n);
    multiply(Tile(at.rows, at.cols, params.k, workgroup_index(workgroup) / tiles, at.row, at.col));
}
