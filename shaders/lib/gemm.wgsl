// The product that every operator shares: result[row, col] = Σ left[row, k] · right[k, col], for the one tile of up to
// BLOCK_M × BLOCK_N that a workgroup owns. The kernel supplies:
//
//   fn compute_tile(workgroup: vec3<u32>)         calls multiply(tile), with a barrier between two calls
//   struct Tile { rows, cols, k, … }              1 <= rows <= BLOCK_M, 1 <= cols <= BLOCK_N, and k >= 0 terms
//   fn left_row_offset(tile, row) -> u32          the chunk that holds left[row, k] is at the address
//   fn left_k_offset(tile, k) -> u32              left_row_offset(tile, row) + left_k_offset(tile, k)
//   fn load_left(tile, address) -> vec4<u32>
//   fn right_col_offset, right_k_offset, load_right
//   fn store_result(tile, row, col, values)       eight columns from `col`; those past tile.cols hold garbage
//
// Rows, columns and k count from the tile's start, and are always within it. A chunk runs along k, or across it in an
// MN-major operand; in that direction the argument is a multiple of PER_CHUNK.
//
// The constants are the fields of `Constants` (crates/ops/src/parts/gemm/constants.rs) and of `Operands` (operands.rs), whose
// options ask more of a kernel. docs/contributing/shader-library.md follows one kernel through the library.

// The names of the right operands.
#set rights = ["right", "second"] if TWO_RIGHTS else ["right"]
const RIGHTS = select(1u, 2u, TWO_RIGHTS);
const SUM_PARTS = select(1u, 2u, TWO_PARTS);

// A step is named by its first k. Where a sum has two parts, their steps take turns.
alias Step = u32;

fn step_count(tile: Tile, k: u32) -> u32 { return div_ceil(tile.k, k) * SUM_PARTS; }
#if RIGHT_PIECES > 1 or TWO_PARTS

fn in_piece(tile: Tile, piece: u32) -> Tile {
    var known = tile;
    known.piece = piece;
    return known;
}
#endif

#if TWO_PARTS
fn in_part(tile: Tile, part: u32) -> Tile { return in_piece(tile, part); }
#else
fn in_part(tile: Tile, part: u32) -> Tile { return tile; }
#endif

// How many of the places from `k` on come before the sum's start.
#if SKIPS
fn skipped_from(tile: Tile, k: u32) -> u32 { return tile.skipped - min(tile.skipped, k); }
#else
fn skipped_from(tile: Tile, k: u32) -> u32 { return 0u; }
#endif

// Whether a step reaches outside the sum. Both operands are then masked, since either may hold NaN there.
fn is_partial_step(tile: Tile, step: Step, k: u32) -> bool { return !HAS_WHOLE_STEPS && (tile.k - step < k || skipped_from(tile, step) > 0u); }

// The elements x to y of the chunk at `k` lie within the sum.
fn within_sum(tile: Tile, k: u32, is_mn_major: bool) -> vec2<u32> {
    if is_mn_major { return vec2(0u, select(0u, PER_CHUNK, skipped_from(tile, k) == 0u && k < tile.k)); }
    return vec2(skipped_from(tile, k), tile.k - min(tile.k, k));
}

#include "lib/entry.wgsl"
#include "lib/mma.wgsl"
#include "lib/load.wgsl"
#if MAIN_LOOP not in ["stationary", "skinny"]
#include "lib/load/smem.wgsl"
#endif
#if MAIN_LOOP != "smem"
#include "lib/load/direct.wgsl"
#endif
#if PACKED
#include "lib/load/packed.wgsl"
#endif
#if MAIN_LOOP == "skinny"
#include "lib/load/codes.wgsl"
#endif
#include "lib/epilogue.wgsl"
#include "lib/swizzle.wgsl"

// The loop, as `multiply_tile`. Short tiles have copies of it with a BLOCK_M and a BLOCK_K of their own. All that such a
// copy declares has its rows as a suffix, as in `multiply_tile_16`. The loop's template also sees its `shape`, and `rights`.
// One function with those sizes as arguments would give the driver twice as much code to compile.
#for shape in SHAPES
#set is_whole_tile = loop.last
#filter suffixed("" if is_whole_tile else "_" ~ shape.m)
#if not is_whole_tile
const BLOCK_M = {{ shape.m }}u;
const BLOCK_K = {{ shape.k }}u;
#endif
#if MAIN_LOOP != "skinny"
#include "lib/tile.wgsl"
#endif
#include "lib/loops/" ~ MAIN_LOOP ~ ".wgsl"
#endfilter
#endfor

fn multiply(tile: Tile) {
    #if ROUNDS_WEIGHTS and IS_F16
    if has_too_large_weights() {
        multiply_exactly(tile);
        return;
    }
    #endif
    #for shape in SHAPES[:-1]
    if tile.rows <= BLOCK_M_{{ shape.m }} {
        multiply_tile_{{ shape.m }}(tile);
        return;
    }
    #endfor
    multiply_tile(tile);
}
