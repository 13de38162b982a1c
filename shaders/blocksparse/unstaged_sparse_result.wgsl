// sdd on the unstaged loop: c = op(a)·op(b) at the stored blocks.
//
// a and b are [Z, H, rows, columns], and c is [Z, nnz, BLOCK, BLOCK]. A tile is part of a block, or a stack: a few
// blocks of one block column, gathered from any rows. Neighbouring workers share that column in the core's cache.

const BLOCK = {{ block }}u;
const STACK_BLOCKS = max(BLOCK_M / BLOCK, 1u);
const PARTS_DOWN = max(BLOCK / BLOCK_M, 1u);
const PARTS = PARTS_DOWN * (BLOCK / BLOCK_N);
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

fn find_tile(workgroup: vec3<u32>, team: u32, slice: u32) -> Tile {
    let index = workgroup.x * (DOWN * ACROSS) + team;
    return Tile(index / PARTS * STACK_BLOCKS, workgroup.z, index % PARTS_DOWN * BLOCK_M, index % PARTS / PARTS_DOWN * BLOCK_N);
}

fn block_at(tile: Tile, row: u32) -> vec4<u32> { return load_stacks(tile.first_block + row / BLOCK % STACK_BLOCKS); }
fn matrix_index(tile: Tile) -> u32 { return {{ "tile.z * params.heads + block_at(tile, 0u).w" if is_batched else "0u" }}; }

// Its first k. The slices take steps in turn.
alias Step = u32;

fn first_step(tile: Tile, slice: u32) -> Step { return slice * BLOCK_K; }
fn next_step(step: Step) -> Step { return step + SLICES * BLOCK_K; }
fn is_step(step: Step) -> bool { return step < params.k; }

fn left_index(tile: Tile, line: u32) -> u32 { return block_at(tile, line).x * BLOCK + tile.row + line % BLOCK; }
fn right_index(tile: Tile, line: u32) -> u32 { return block_at(tile, 0u).y * BLOCK + tile.col + line; }
#for operand, extent in [[left, "m"], [right, "n"]]
#set name, tensor, RUN = operand.name, operand.tensor, operand.name | upper ~ "_RUN"

#if operand.is_transposed
fn {{ name }}_mn_offset(tile: Tile, line: u32) -> u32 { return {{ tensor }}_row(matrix_index(tile) * params.k) + {{ name }}_index(tile, line) / {{ RUN }}; }
fn {{ name }}_k_offset(step: Step) -> u32 { return min(step, params.k - BLOCK_K) * {{ tensor }}_pitch(); }
#else
fn {{ name }}_mn_offset(tile: Tile, line: u32) -> u32 { return {{ tensor }}_row(matrix_index(tile) * params.{{ extent }} + {{ name }}_index(tile, line)); }
fn {{ name }}_k_offset(step: Step) -> u32 { return min(step, params.k - BLOCK_K) / {{ RUN }}; }
#endif
#endfor

fn has_result(tile: Tile, row: u32) -> bool { return block_at(tile, row).z != NOT_STORED; }

fn result_at(tile: Tile, row: u32, col: u32) -> u32 {
    let block = tile.z * params.stored + block_at(tile, row).z;
    return c_row(block * BLOCK + tile.row + row % BLOCK) + (tile.col + col) / RESULT_RUN;
}

#include "gemm/unstaged/multiply.wgsl"
