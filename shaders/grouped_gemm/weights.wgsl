// The layouts tn and tt: c[e] = transpose(a[r]) * b[r], or transpose(a[r]) * transpose(b[:, r]), summed over
// the rows r of group e. a is [M, n], b is [M, k] or [k, M], and c is [E, n, k].
// A workgroup owns one tile of one c[e].
//
// With a `limit`, the groups of more rows are left to a second kernel, which `is_long`. Few groups can be that long,
// so there a workgroup looks at every `places`-th group, and takes its tile of each long one.

struct Params { n: u32, k: u32, first_group: u32{{ ", groups: u32, places: u32" if is_long else "" }} }
@group(0) @binding(0) var<uniform> params: Params;
{{ input("a") }}
{{ input("b") }}
{{ input("spans") }}
{{ output("c") }}

// The sum runs from row `start` of the inputs, without the first `skipped`.
struct Tile { rows: u32, cols: u32, depth: u32, skipped: u32, start: u32, matrix: u32, row: u32, col: u32 }

fn left_mn_offset(tile: Tile, line: u32) -> u32 { return a_row(tile.start) + (tile.row + line) / PER_CHUNK; }
fn left_k_offset(tile: Tile, k: u32) -> u32 { return k * a_pitch(); }

#if operands.right_transposed
fn right_mn_offset(tile: Tile, line: u32) -> u32 { return b_row(tile.start) + (tile.col + line) / PER_CHUNK; }
fn right_k_offset(tile: Tile, k: u32) -> u32 { return k * b_pitch(); }
#else
fn right_mn_offset(tile: Tile, line: u32) -> u32 { return b_row(tile.col + line) + tile.start / PER_CHUNK; }
fn right_k_offset(tile: Tile, k: u32) -> u32 { return k / PER_CHUNK; }
#endif

fn fetch_left(tile: Tile, address: u32) -> vec4<u32> { return load_a(address); }
fn fetch_right(tile: Tile, address: u32) -> vec4<u32> { return load_b(address); }

fn store_result(tile: Tile, row: u32, col: u32, values: Values) {
    write_c(c_row(tile.matrix * params.n + tile.row + row), tile.col + col, params.k, values);
}

#include "gemm/multiply.wgsl"
#include "gemm/bands.wgsl"

fn compute(matrix: u32, tile: u32, thread: Thread) {
    let corner = corner_in_matrix(tile, params.n, params.k);
    let span = load_spans(spans_row(params.first_group + matrix));
    #if is_long
    if span.y - span.x <= {{ limit }}u { return; }
    // The last tile's stage has been read.
    workgroupBarrier();
    #elif limit
    if span.y - span.x > {{ limit }}u { return; }
    #endif
    // In tt a chunk of b runs along the sum, which must therefore start on a chunk's edge.
    let skipped = {{ "select(0u, span.x % PER_CHUNK, span.y > span.x)" if operands.skips else "0u" }};
    let start = span.x - skipped;
    let rows = min(BLOCK_M, params.n - corner.row);
    let cols = min(BLOCK_N, params.k - corner.col);
    multiply(Tile(rows, cols, span.y - start, skipped, start, matrix, corner.row, corner.col), thread);
}

fn run(index: u32, thread: Thread) {
    let tiles = div_ceil(params.n, BLOCK_M) * div_ceil(params.k, BLOCK_N);
    #if is_long
    for (var matrix = index / tiles; matrix < params.groups; matrix += params.places) { compute(matrix, index % tiles, thread); }
    #else
    compute(index / tiles, index % tiles, thread);
    #endif
}
