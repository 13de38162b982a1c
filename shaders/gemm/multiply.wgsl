// The main loop that every product shares: result[row, col] = sum over k of left[row, k] * right[k, col],
// for the one tile that a workgroup owns. A "line" is a row of `left` or a column of `right`.
//
// A kernel includes this file and calls multiply(tile, invocation) in uniform control flow, with a barrier
// between two calls. It supplies:
//
//   struct Tile { rows, cols, depth, ... }    1 <= rows <= TILE_ROWS, 1 <= cols <= TILE_COLS, depth >= 0
//   fn left_line(tile, line) -> u32           the chunk that holds element (line, k) is at address
//   fn left_depth(tile, k) -> u32             left_line(tile, line) + left_depth(tile, k)
//   fn right_line(tile, line) -> u32
//   fn right_depth(tile, k) -> u32
//   fn fetch_left(part, address) -> vec4<u32>
//   fn fetch_right(part, piece, address) -> vec4<u32>
//   fn store_result(tile, row, col, values)   eight columns from `col`; those past tile.cols hold garbage
//
// Lines and k count from the tile's start and are always within it. A chunk runs along k, or along the
// lines of a transposed operand; in that direction the argument is a multiple of PER_CHUNK.
// `part` and `piece` are constants at each call. src/ops/gemm/operands.rs describes the options.

const TILE_ROWS = {{ tiling.rows }}u;
const TILE_COLS = {{ tiling.cols }}u;
const THREADS = {{ threads }}u;

#if tiling.fragment is defined
#include "gemm/matrix.wgsl"
#else
#include "gemm/portable.wgsl"
#endif

// A short tile takes a copy of the loop with fewer rows.
fn multiply(tile: Tile, invocation: Invocation) {
    #for height in heights[:-1]
    if tile.rows <= {{ height.rows }}u {
        multiply_{{ height.rows }}_rows(tile, invocation);
        return;
    }
    #endfor
    multiply_{{ tiling.rows }}_rows(tile, invocation);
}
