// sdd in small tiles: c = op(a)·op(b) at the stored blocks.
//
// a and b are [Z, H, rows, columns], and c is [Z, nnz, BLOCK, BLOCK]. A team owns one tile, which is part of a block or a
// stack: a few blocks of one block column, gathered from any rows. Neighbouring teams share that column in the core's cache.

#include "lib/registers.wgsl"

const STACK_BLOCKS = max(BLOCK_M / BLOCK, 1u);
const PARTS_DOWN = max(BLOCK / BLOCK_M, 1u);
const PARTS = PARTS_DOWN * (BLOCK / BLOCK_N);
const_assert BLOCK % BLOCK_N == 0u;
const NOT_STORED = 0xffffffffu;

struct Params { heads: u32, stored: u32, m: u32, n: u32, k: u32 }
#include "lib/params.wgsl"
// Each stack's blocks: (block row, block column, number in storage, head).
{{ input("stacks") }}

struct Tile {
    first_block: u32,
    z: u32,
    // Where it starts within a block.
    row: u32,
    col: u32,
}

fn find_tile(workgroup: vec3<u32>, index: u32, split: u32) -> Tile {
    let number = workgroup.x * (TILES_M * TILES_N) + index;
    return Tile(number / PARTS * STACK_BLOCKS, workgroup.z, number % PARTS_DOWN * BLOCK_M, number % PARTS / PARTS_DOWN * BLOCK_N);
}

fn block_at(tile: Tile, row: u32) -> vec4<u32> { return load_stacks(tile.first_block + row / BLOCK % STACK_BLOCKS); }
fn matrix_index(tile: Tile) -> u32 { return select(0u, tile.z * params.heads + block_at(tile, 0u).w, IS_BATCHED); }

// A step is named by its first k. The splits take steps in turn.
alias Step = u32;

fn first_step(tile: Tile, split: u32) -> Step { return split * BLOCK_K; }
fn next_step(step: Step) -> Step { return step + SPLIT_K * BLOCK_K; }
fn is_step(step: Step) -> bool { return step < params.k; }

fn left_row_offset(tile: Tile, row: u32) -> u32 {
    let index = block_at(tile, row).x * BLOCK + tile.row + row % BLOCK;
    if LEFT_MN_MAJOR { return a_row(matrix_index(tile) * params.k) + index / LEFT_VECTOR; }
    return a_row(matrix_index(tile) * params.m + index);
}

fn right_col_offset(tile: Tile, col: u32) -> u32 {
    let index = block_at(tile, 0u).y * BLOCK + tile.col + col;
    if RIGHT_MN_MAJOR { return b_row(matrix_index(tile) * params.k) + index / RIGHT_VECTOR; }
    return b_row(matrix_index(tile) * params.n + index);
}

fn left_step_offset(step: Step) -> u32 { return left_k_offset(min(step, params.k - BLOCK_K)); }
fn right_step_offset(step: Step) -> u32 { return right_k_offset(min(step, params.k - BLOCK_K)); }

fn has_result(tile: Tile, row: u32) -> bool { return block_at(tile, row).z != NOT_STORED; }
fn is_own(tile: Tile, row: u32, col: u32) -> bool { return true; }

fn result_at(tile: Tile, row: u32, col: u32) -> u32 {
    let block = tile.z * params.stored + block_at(tile, row).z;
    return c_row(block * BLOCK + tile.row + row % BLOCK) + (tile.col + col) / RESULT_VECTOR;
}
