// The layouts nt and nn: c[r] = a[r] * transpose(b[e]), or a[r] * b[e], for the rows r of each group e.
// a is [M, k], b is [E, n, k] or [E, k, n], and c is [M, n].
//
// A workgroup owns one tile of c at a time. Rows of no group are tiles of depth zero, which store zeros.

struct Params {
    n: u32,
    k: u32,
    groups: u32,
    // This dispatch binds the weights of these groups.
    first_group: u32,
    end_group: u32,
    group_rows: u32,
    tile_count: u32,
    most_turns: u32,
}
@group(0) @binding(0) var<uniform> params: Params;
{{ input("a") }}
{{ output("c") }}
#if copied
{{ input("spans") }}
#endif
#include "lib/weights.wgsl"

// `rows` are multiplied, of which `owned_rows` are stored; they differ only in a slab.
struct Tile { rows: u32, cols: u32, depth: u32, owned_rows: u32, a_row: u32, c_row: u32, col: u32, piece: u32, base: u32 }

fn left_mn_offset(tile: Tile, line: u32) -> u32 { return a_row(min(tile.a_row + line, a_rows() - 1u)); }
fn left_k_offset(tile: Tile, k: u32) -> u32 { return k / PER_CHUNK; }

#if operands.right_transposed
fn right_mn_offset(tile: Tile, line: u32) -> u32 { return tile.base + (tile.col + line) / PER_CHUNK; }
fn right_k_offset(tile: Tile, k: u32) -> u32 { return k * b_pitch(); }
#else
fn right_mn_offset(tile: Tile, line: u32) -> u32 { return tile.base + b_offset(tile.col + line); }
fn right_k_offset(tile: Tile, k: u32) -> u32 { return k / PER_CHUNK; }
#endif

fn fetch_left(tile: Tile, address: u32) -> vec4<u32> { return load_a(address); }
fn fetch_right(tile: Tile, address: u32) -> vec4<u32> { return fetch_b(tile.piece, address); }

#if operands.has_remainder
// Keeps a remainder clear of f16's subnormals.
const REMAINDER_UNIT = 1024.0;

fn second_mn_offset(tile: Tile, line: u32) -> u32 { return right_mn_offset(tile, line); }
fn second_k_offset(tile: Tile, k: u32) -> u32 { return right_k_offset(tile, k); }

fn store_result(tile: Tile, row: u32, col: u32, rounded: Values, remainder: Values) {
    #if tiling.fragment is defined
    let values = rounded + remainder * (1.0 / REMAINDER_UNIT);
    #else
    // Tuning has chosen the FMA loop, which does not round the weights.
    let values = rounded;
    #endif
#else
fn store_result(tile: Tile, row: u32, col: u32, values: Values) {
#endif
    if row < tile.owned_rows { write_c(c_row(tile.c_row + row), tile.col + col, params.n, values); }
}

#include "gemm/multiply.wgsl"
#include "groups/row_tiles.wgsl"

fn compute(at: RowTile, thread: Thread) {
    let is_group = at.group < params.groups;
    // The first dispatch also zeroes the rows of no group.
    let group = select(0u, at.group, is_group);
    if group < params.first_group || group >= params.end_group { return; }

    var source_row = at.row;
    #if copied
    let span = load_spans(spans_row(at.group));
    source_row += span.z - span.x;
    #endif
    #if slab
    let rows = min(BLOCK_M, div_ceil(at.rows, {{ slab }}u) * {{ slab }}u);
    #else
    let rows = at.rows;
    #endif
    let depth = select(0u, params.k, is_group);
    let start = b_start(group);
    multiply(Tile(rows, at.cols, depth, at.rows, source_row, at.row, at.col, start.piece, start.base), thread);
}

#if persistent
{{ output("counters", "atomic<u32>") }}
var<workgroup> drawn: u32;

// Tiles differ in cost, so each workgroup draws its next one when it is free.
fn run(workgroup: u32, thread: Thread) {
    for (var turn = 0u; turn < params.most_turns; turn++) {
        if thread.index == 0u { drawn = atomicAdd(&counters[params.first_group], 1u); }
        // Also the barrier between one tile and the next.
        let index = workgroupUniformLoad(&drawn);
        if index >= params.tile_count { return; }
        let at = find_row_tile(index, params.n);
        if at.rows == 0u { return; }
        compute(at, thread);
    }
}
#else
fn run(index: u32, thread: Thread) {
    if index >= params.tile_count { return; }
    let at = find_row_tile(index, params.n);
    if at.rows > 0u { compute(at, thread); }
}
#endif
