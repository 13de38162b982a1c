// The product that every operator shares: result[row, col] = sum over k of left[row, k] * right[k, col], for
// the one tile that a workgroup owns. A line is a row of `left` or a column of `right`.
//
// This file is the kernel's entry point. The kernel supplies:
//
//   fn run(workgroup, thread)                 calls multiply(tile, thread), with a barrier between two calls
//   struct Tile { rows, cols, depth, ... }    1 <= rows <= BLOCK_M, 1 <= cols <= BLOCK_N, depth >= 0
//   fn left_mn_offset(tile, line) -> u32           the chunk that holds element (line, k) is at the address
//   fn left_k_offset(tile, k) -> u32             left_mn_offset(tile, line) + left_k_offset(tile, k)
//   fn fetch_left(tile, address) -> vec4<u32>
//   the same three for `right`
//   fn store_result(tile, row, col, values)   eight columns from `col`; those past tile.cols hold garbage
//
// Lines and k count from the tile's start and are always within it. A chunk runs along k, or along the
// lines of a transposed operand; in that direction the argument is a multiple of PER_CHUNK.
// src/ops/gemm/operands.rs describes the options, and docs/main-loop.md the parts.

const BLOCK_M = {{ tiling.rows }}u;
const BLOCK_N = {{ tiling.cols }}u;
const THREADS = {{ threads }}u;
// The subgroups, or in the FMA loop the threads, down and across the tile.
const DOWN = {{ tiling.grid[0] }}u;
const ACROSS = {{ tiling.grid[1] }}u;
const SMEM_CHUNKS = {{ smem_chunks }}u;

// `subgroup` and `lane` are zero in the FMA loop.
struct Thread { index: u32, subgroup: u32, lane: u32 }

#for part in parts
#include "gemm/" ~ part ~ ".wgsl"

#endfor
fn multiply(tile: Tile, thread: Thread) {
    #if is_packed and tiling.fragment is defined and IS_F16
    if has_too_large_weights() {
        multiply_exactly(tile, thread);
        return;
    }
    #endif
    #for block_m in block_ms[:-1]
    if tile.rows <= {{ block_m.rows }}u {
        multiply_{{ block_m.rows }}_rows(tile, thread);
        return;
    }
    #endfor
    multiply_{{ tiling.rows }}_rows(tile, thread);
}

// The builtins stay apart: in one struct, a browser's compiler would take them all as non-uniform.
@compute @workgroup_size(THREADS)
fn main(
    @builtin(workgroup_id) id: vec3<u32>,
    @builtin(local_invocation_index) index: u32,
    #if fragment is defined
    @builtin(subgroup_id) subgroup: u32,
    @builtin(subgroup_invocation_id) lane: u32,
    #endif
) {
    if group_index(id) >= group_count() { return; }
    #if fragment is defined
    run(group_index(id), Thread(index, subgroup, lane));
    #elif tiling.fragment is defined
    run(group_index(id), emulated_thread(index));
    #else
    run(group_index(id), Thread(index, 0u, 0u));
    #endif
}
