// The layouts tn and tt: c[e] = transpose(a[r]) · b[r], or transpose(a[r]) · transpose(b[:, r]), summed over the rows r of
// group e. a is [M, n], b is [M, k] or [k, M], and c is [E, n, k]. A workgroup owns one tile of one c[e].
//
// If ROW_LIMIT is not zero, the groups of more rows are left to a second kernel, which TAKES_LONG_GROUPS. Few groups can
// be that long, so there a workgroup looks at every `stride`-th group, and takes its tile of each long one.

#include "lib/gemm.wgsl"

struct Params { n: u32, k: u32, first_group: u32, groups: u32, stride: u32 }
@group(0) @binding(0) var<uniform> params: Params;
{{ input("a") }}
{{ input("b") }}
{{ input("spans") }}
{{ output("c") }}

// The sum runs from row `start` of the inputs, without the first `skipped`.
struct Tile { rows: u32, cols: u32, k: u32, skipped: u32, start: u32, group: u32, row: u32, col: u32 }

fn left_row_offset(tile: Tile, row: u32) -> u32 { return a_row(tile.start) + (tile.row + row) / PER_CHUNK; }
fn left_k_offset(tile: Tile, k: u32) -> u32 { return k * a_pitch(); }

fn right_col_offset(tile: Tile, col: u32) -> u32 {
    if RIGHT_MN_MAJOR { return b_row(tile.start) + (tile.col + col) / PER_CHUNK; }
    return b_row(tile.col + col) + tile.start / PER_CHUNK;
}

fn right_k_offset(tile: Tile, k: u32) -> u32 { return select(k / PER_CHUNK, k * b_pitch(), RIGHT_MN_MAJOR); }

fn load_left(tile: Tile, address: u32) -> vec4<u32> { return load_a(address); }
fn load_right(tile: Tile, address: u32) -> vec4<u32> { return load_b(address); }

fn store_result(tile: Tile, row: u32, col: u32, values: Values) {
    write_c(c_row(tile.group * params.n + tile.row + row), tile.col + col, params.k, values);
}

fn multiply_group(group: u32, index: u32) {
    let at = tile_in_matrix(index, params.n, params.k);
    let span = load_spans(spans_row(params.first_group + group));
    if ROW_LIMIT > 0u && (span.y - span.x > ROW_LIMIT) != TAKES_LONG_GROUPS { return; }
    // The last tile's operands have been read from shared memory.
    if TAKES_LONG_GROUPS { workgroupBarrier(); }
    // In tt a chunk of b runs along the sum, which must therefore start on a chunk's edge.
    let skipped = select(0u, span.x % PER_CHUNK, SKIPS && span.y > span.x);
    let start = span.x - skipped;
    multiply(Tile(at.rows, at.cols, span.y - start, skipped, start, group, at.row, at.col));
}

fn compute_tile(workgroup: vec3<u32>) {
    let index = workgroup_index(workgroup);
    let tiles = div_ceil(params.n, BLOCK_M) * div_ceil(params.k, BLOCK_N);
    #if TAKES_LONG_GROUPS
    for (var group = index / tiles; group < params.groups; group += params.stride) { multiply_group(group, index % tiles); }
    #else
    multiply_group(index / tiles, index % tiles);
    #endif
}
