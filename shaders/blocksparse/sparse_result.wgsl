// sdd: c = op(a)·op(b) at the stored blocks.
//
// a and b are [Z, H, rows, columns], and c is [Z, nnz, block, block]. A workgroup owns a patch: a few neighbouring
// block rows by a few of the block columns that they store, gathered from anywhere. A tile smaller than a block
// owns part of one. When `split`, it sums one slice of k into `partials`, [slices, Z, nnz, block, block] in f32.

const HEADER_WORDS = 4u;
const NOT_STORED = 0xffffffffu;

struct Params {
    block: u32,
    batch: u32,
    heads: u32,
    stored: u32,
    subtiles: u32,
    m: u32,
    n: u32,
    k: u32,
    slice_depth: u32,
}
@group(0) @binding(0) var<uniform> params: Params;
#include "blocksparse/block.wgsl"
// Each patch: head, first block row, block rows, block columns; those columns; and each block's number in storage.
{{ input("subtiles", "u32") }}
{{ input("a") }}
{{ input("b") }}
#set result = "partials" if split else "c"
{{ output(result, "vec4<f32>" if split else "vec4<u32>") }}

fn subtile_rows() -> u32 { return max(block_of(BLOCK_M), 1u); }
fn subtile_cols() -> u32 { return max(block_of(BLOCK_N), 1u); }

struct Tile {
    rows: u32,
    cols: u32,
    depth: u32,
    // Counts over Z and H.
    matrix_index: u32,
    first_k: u32,
    // Where the patch's columns start in its table, and the blocks of the result before this slice and z.
    columns: u32,
    blocks_before: u32,
    // Its first row in the matrix, and its first column within a block.
    row: u32,
    col: u32,
}

#if operands.left_transposed
fn left_mn_offset(tile: Tile, line: u32) -> u32 { return a_row(tile.matrix_index * params.k + tile.first_k) + (tile.row + line) / PER_CHUNK; }
fn left_k_offset(tile: Tile, k: u32) -> u32 { return k * a_pitch(); }
#else
fn left_mn_offset(tile: Tile, line: u32) -> u32 { return a_row(tile.matrix_index * params.m + tile.row + line) + tile.first_k / PER_CHUNK; }
fn left_k_offset(tile: Tile, k: u32) -> u32 { return k / PER_CHUNK; }
#endif

fn column_of(tile: Tile, line: u32) -> u32 {
    return block_start(load_subtiles(tile.columns + block_of(line))) + tile.col + within_block(line);
}

#if operands.right_transposed
fn right_mn_offset(tile: Tile, line: u32) -> u32 { return b_row(tile.matrix_index * params.k + tile.first_k) + column_of(tile, line) / PER_CHUNK; }
fn right_k_offset(tile: Tile, k: u32) -> u32 { return k * b_pitch(); }
#else
fn right_mn_offset(tile: Tile, line: u32) -> u32 { return b_row(tile.matrix_index * params.n + column_of(tile, line)) + tile.first_k / PER_CHUNK; }
fn right_k_offset(tile: Tile, k: u32) -> u32 { return k / PER_CHUNK; }
#endif

fn fetch_left(tile: Tile, address: u32) -> vec4<u32> { return load_a(address); }
fn fetch_right(tile: Tile, address: u32) -> vec4<u32> { return load_b(address); }

// The block's number in storage.
alias ResultInput = u32;

fn result_input(tile: Tile, row: u32, col: u32) -> u32 {
    return load_subtiles(tile.columns + (1u + block_of(row)) * subtile_cols() + block_of(col));
}

fn store_result(tile: Tile, row: u32, col: u32, values: Values, entry: u32) {
    if entry == NOT_STORED { return; }
    let address = {{ result }}_row(block_start(tile.blocks_before + entry) + within_block(tile.row + row));
    write_{{ result }}(address + (tile.col + within_block(col)) / {{ "4u" if split else "PER_CHUNK" }}, 0u, 8u, values);
}

#include "gemm/multiply.wgsl"

fn run(index: u32, thread: Thread) {
    let parts_across = max(block_side() / BLOCK_N, 1u);
    let parts = max(block_side() / BLOCK_M, 1u) * parts_across;
    // Slices come last: the patches of one slice share its part of a and b in the cache.
    let part = index % parts;
    let number = index / parts;
    let header = number % params.subtiles * (HEADER_WORDS + (1u + subtile_rows()) * subtile_cols());
    let result_index = number / params.subtiles;
    let first_k = result_index / params.batch * params.slice_depth;
    let tile = Tile(
        min(BLOCK_M, block_start(load_subtiles(header + 2u))),
        min(BLOCK_N, block_start(load_subtiles(header + 3u))),
        min(params.slice_depth, params.k - first_k),
        result_index % params.batch * params.heads + load_subtiles(header),
        first_k,
        header + HEADER_WORDS,
        result_index * params.stored,
        block_start(load_subtiles(header + 1u)) + part / parts_across * BLOCK_M,
        part % parts_across * BLOCK_N,
    );
    multiply(tile, thread);
}
