// c[z] = op(a[z]) * op(b[z]), where op(a) is [m, k] and op(b) is [k, n]. A workgroup owns one tile of c.

struct Params { m: u32, n: u32, k: u32 }
@group(0) @binding(0) var<uniform> params: Params;
{{ input("a") }}
{{ input("b") }}
{{ output("c") }}

struct Tile { rows: u32, cols: u32, depth: u32, z: u32, row: u32, col: u32 }

#if operands.left_transposed
fn left_mn_offset(tile: Tile, line: u32) -> u32 { return a_row(tile.z * params.k) + (tile.row + line) / PER_CHUNK; }
fn left_k_offset(tile: Tile, k: u32) -> u32 { return k * a_pitch(); }
#else
fn left_mn_offset(tile: Tile, line: u32) -> u32 { return a_row(tile.z * params.m + tile.row + line); }
fn left_k_offset(tile: Tile, k: u32) -> u32 { return k / PER_CHUNK; }
#endif

#if operands.right_transposed
fn right_mn_offset(tile: Tile, line: u32) -> u32 { return b_row(tile.z * params.k) + (tile.col + line) / PER_CHUNK; }
fn right_k_offset(tile: Tile, k: u32) -> u32 { return k * b_pitch(); }
#else
fn right_mn_offset(tile: Tile, line: u32) -> u32 { return b_row(tile.z * params.n + tile.col + line); }
fn right_k_offset(tile: Tile, k: u32) -> u32 { return k / PER_CHUNK; }
#endif

fn fetch_left(tile: Tile, address: u32) -> vec4<u32> { return load_a(address); }
fn fetch_right(tile: Tile, address: u32) -> vec4<u32> { return load_b(address); }

fn store_result(tile: Tile, row: u32, col: u32, values: Values) {
    write_c(c_row(tile.z * params.m + tile.row + row), tile.col + col, params.n, values);
}

#include "gemm/multiply.wgsl"
#include "gemm/bands.wgsl"

fn run(index: u32, thread: Thread) {
    let tiles = div_ceil(params.m, BLOCK_M) * div_ceil(params.n, BLOCK_N);
    let corner = corner_in_matrix(index % tiles, params.m, params.n);
    let rows = min(BLOCK_M, params.m - corner.row);
    let cols = min(BLOCK_N, params.n - corner.col);
    multiply(Tile(rows, cols, params.k, index / tiles, corner.row, corner.col), thread);
}
