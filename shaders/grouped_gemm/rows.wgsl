// The layouts nt and nn: c[r] = a[r] · transpose(b[e]), or a[r] · b[e], for the rows r of each group e.
// a is [M, k], b is [E, n, k] or [E, k, n], and c is [M, n].
//
// A workgroup owns one tile of c at a time. Rows of no group are tiles with an empty sum, which store zeros.
// groups/map_tiles.wgsl has listed the tiles. lib/weights.wgsl declares `b`, with b_start, b_offset and fetch_b.

#include "lib/weights.wgsl"
#include "lib/gemm.wgsl"
#include "groups/row_tiles.wgsl"

struct Params {
    n: u32,
    k: u32,
    groups: u32,
    // This dispatch binds the weights of these groups.
    first_group: u32,
    end_group: u32,
    group_rows: u32,
    tile_count: u32,
    tiles_per_workgroup: u32,
}
@group(0) @binding(0) var<uniform> params: Params;
{{ input("a") }}
{{ output("c") }}
#if READS_SLABS
{{ input("spans") }}

// `a` is a copy in which each group starts a slab of its own.
fn source_row(at: RowTile) -> u32 {
    let span = load_spans(spans_row(at.group));
    return at.row + (span.z - span.x);
}
#else
fn source_row(at: RowTile) -> u32 { return at.row; }
#endif

// `rows` are multiplied, of which `owned_rows` are stored. They differ only in the padded schedule.
struct Tile { rows: u32, cols: u32, k: u32, owned_rows: u32, a_row: u32, c_row: u32, col: u32, piece: u32, base: u32 }

fn left_row_offset(tile: Tile, row: u32) -> u32 { return a_row(min(tile.a_row + row, a_rows() - 1u)); }
fn left_k_offset(tile: Tile, k: u32) -> u32 { return k / PER_CHUNK; }

fn right_col_offset(tile: Tile, col: u32) -> u32 {
    return tile.base + select(b_offset(tile.col + col), (tile.col + col) / PER_CHUNK, RIGHT_MN_MAJOR);
}

fn right_k_offset(tile: Tile, k: u32) -> u32 { return select(k / PER_CHUNK, k * b_pitch(), RIGHT_MN_MAJOR); }

fn load_left(tile: Tile, address: u32) -> vec4<u32> { return load_a(address); }
fn load_right(tile: Tile, address: u32) -> vec4<u32> { return fetch_b(tile.piece, address); }

fn store_result(tile: Tile, row: u32, col: u32, values: Values) {
    if row < tile.owned_rows { write_c(c_row(tile.c_row + row), tile.col + col, params.n, values); }
}

fn multiply_rows(at: RowTile) {
    let is_group = at.group < params.groups;
    // The first dispatch also zeroes the rows of no group.
    let group = select(0u, at.group, is_group);
    if group < params.first_group || group >= params.end_group { return; }
    let rows = select(at.rows, min(BLOCK_M, div_ceil(at.rows, PADS_TO) * PADS_TO), PADS_TO > 1u);
    let start = b_start(group);
    multiply(Tile(rows, at.cols, select(0u, params.k, is_group), at.rows, source_row(at), at.row, at.col, start.piece, start.base));
}

#if IS_PERSISTENT
{{ output("counters", "atomic<u32>") }}
var<workgroup> drawn: u32;

// Tiles differ in cost, so each workgroup draws its next one when it is free.
fn compute_tile(workgroup: vec3<u32>) {
    for (var taken = 0u; taken < params.tiles_per_workgroup; taken++) {
        if thread.index == 0u { drawn = atomicAdd(&counters[params.first_group], 1u); }
        // This is also the barrier between one tile and the next.
        let index = workgroupUniformLoad(&drawn);
        if index >= params.tile_count { return; }
        let at = find_row_tile(index, params.n);
        if at.rows == 0u { return; }
        multiply_rows(at);
    }
}
#else
fn compute_tile(workgroup: vec3<u32>) {
    if workgroup_index(workgroup) >= params.tile_count { return; }
    let at = find_row_tile(workgroup_index(workgroup), params.n);
    if at.rows > 0u { multiply_rows(at); }
}
#endif
