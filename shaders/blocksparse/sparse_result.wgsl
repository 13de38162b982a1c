// sdd: c = op(a)·op(b) at the stored blocks.
//
// a and b are [Z, H, rows, columns], and c is [Z, nnz, block, block]. A workgroup owns a patch: a few neighbouring block
// rows by a few of the block columns that they store, gathered from anywhere. A tile smaller than a block owns part of
// one. With split-K it sums one split of k, and `c` is then the partial sums, [splits, Z, nnz, block, block] in f32.

#include "lib/gemm.wgsl"
#include "blocksparse/block.wgsl"

const HEADER_WORDS = 4u;
const NOT_STORED = 0xffffffffu;

struct Params {
    block: u32,
    batch: u32,
    heads: u32,
    stored: u32,
    patches: u32,
    m: u32,
    n: u32,
    k: u32,
    split_k: u32,
}
@group(0) @binding(0) var<uniform> params: Params;
// Each patch: head, first block row, block rows, block columns; those columns; and each block's number in storage.
{{ input("patches", "u32") }}
{{ input("a") }}
{{ input("b") }}
{{ output("c", "vec4<f32>" if IS_SPLIT else "vec4<u32>") }}

fn patch_rows() -> u32 { return max(block_of(BLOCK_M), 1u); }
fn patch_cols() -> u32 { return max(block_of(BLOCK_N), 1u); }

struct Tile {
    rows: u32,
    cols: u32,
    k: u32,
    // Counts over Z and H.
    matrix_index: u32,
    first_k: u32,
    // Where the patch's columns start in its table, and the blocks of the result before this split and z.
    columns: u32,
    blocks_before: u32,
    // Its first row in the matrix, and its first column within a block.
    row: u32,
    col: u32,
}

fn left_row_offset(tile: Tile, row: u32) -> u32 {
    if LEFT_MN_MAJOR { return a_row(tile.matrix_index * params.k + tile.first_k) + (tile.row + row) / PER_CHUNK; }
    return a_row(tile.matrix_index * params.m + tile.row + row) + tile.first_k / PER_CHUNK;
}

fn right_col_offset(tile: Tile, col: u32) -> u32 {
    let column = block_start(load_patches(tile.columns + block_of(col))) + tile.col + within_block(col);
    if RIGHT_MN_MAJOR { return b_row(tile.matrix_index * params.k + tile.first_k) + column / PER_CHUNK; }
    return b_row(tile.matrix_index * params.n + column) + tile.first_k / PER_CHUNK;
}

fn left_k_offset(tile: Tile, k: u32) -> u32 { return select(k / PER_CHUNK, k * a_pitch(), LEFT_MN_MAJOR); }
fn right_k_offset(tile: Tile, k: u32) -> u32 { return select(k / PER_CHUNK, k * b_pitch(), RIGHT_MN_MAJOR); }

fn load_left(tile: Tile, address: u32) -> vec4<u32> { return load_a(address); }
fn load_right(tile: Tile, address: u32) -> vec4<u32> { return load_b(address); }

// The block's number in storage.
alias ResultInput = u32;

fn result_input(tile: Tile, row: u32, col: u32) -> u32 {
    return load_patches(tile.columns + (1u + block_of(row)) * patch_cols() + block_of(col));
}

fn store_result(tile: Tile, row: u32, col: u32, values: Values, entry: u32) {
    if entry == NOT_STORED { return; }
    let address = c_row(block_start(tile.blocks_before + entry) + within_block(tile.row + row));
    write_c(address + (tile.col + within_block(col)) / select(PER_CHUNK, 4u, IS_SPLIT), 0u, 8u, values);
}

fn compute_tile(workgroup: vec3<u32>) {
    let parts_across = max(block_side() / BLOCK_N, 1u);
    let parts = max(block_side() / BLOCK_M, 1u) * parts_across;
    // Splits come last: the patches of one split share its part of a and b in the cache.
    let part = workgroup_index(workgroup) % parts;
    let number = workgroup_index(workgroup) / parts;
    let header = number % params.patches * (HEADER_WORDS + (1u + patch_rows()) * patch_cols());
    let result_index = number / params.patches;
    let first_k = result_index / params.batch * params.split_k;
    multiply(Tile(
        min(BLOCK_M, block_start(load_patches(header + 2u))),
        min(BLOCK_N, block_start(load_patches(header + 3u))),
        min(params.split_k, params.k - first_k),
        result_index % params.batch * params.heads + load_patches(header),
        first_k,
        header + HEADER_WORDS,
        result_index * params.stored,
        block_start(load_patches(header + 1u)) + part / parts_across * BLOCK_M,
        part % parts_across * BLOCK_N,
    ));
}
