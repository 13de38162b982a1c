// Finds the row that a team owns, and moves it in vectors of eight stored entries. A line is a row of blocks.
// It declares the kernel's sparse tensors: its `inputs` and its `result`.
const_assert BLOCK % 8u == 0u;

const BLOCK_VECTORS = BLOCK / 8u;
// The columns between a vector's two halves. In f32 each half is a chunk, and neighbouring lanes read neighbouring chunks.
const HALF_STRIDE = select(4u, BLOCK / 2u, IS_F32);

struct Params {
    batch: u32,
    // The lines of one head, the lines of all heads, and the blocks in those.
    head_lines: u32, all_lines: u32, stored: u32,
    // This dispatch's share of `block_rows`.
    first_line: u32, lines: u32,
    // The blocks in each line, where all have the same.
    length: u32,
    rel_width: u32,
    // The scale is sign · magnitude.
    sign: f32, magnitude: f32,
}
#include "lib/params.wgsl"
// `block_rows` holds (first block, blocks, line over all heads).
#if IS_REGULAR
fn load_block_rows(place: u32) -> vec3<u32> { return vec3(place * params.length, params.length, place); }
#else
{{ input("block_rows") }}
#endif
#if IS_CAUSAL or IS_RELATIVE
{{ input("columns", "u32") }}
#else
fn load_columns(block: u32) -> u32 { return 0u; }
#endif

// Teams past the last row repeat it, and store nothing. `sparse` is its first row in a sparse tensor, `dense` is its row
// in a dense one, and `m` is its row in its own matrix.
struct Row { exists: bool, vectors: u32, first_block: u32, sparse: u32, dense: u32, m: u32 }

fn find_row(team: u32) -> Row {
    let batch = select(1u, params.batch, IS_BATCHED);
    let wanted = team / BLOCK / batch;
    let z = team / BLOCK % batch;
    let line = load_block_rows(params.first_line + min(wanted, params.lines - 1u));
    let within = team % BLOCK;
    let sparse = (z * params.stored + line.x) * BLOCK + within;
    let dense = (z * params.all_lines + line.z) * BLOCK + within;
    let m = line.z % params.head_lines * BLOCK + within;
    return Row(wanted < params.lines, line.y * BLOCK_VECTORS, line.x, sparse, dense, m);
}

// It lies at `row` and `chunk` of a sparse tensor, and at column `n` of the matrix. `kept` columns from there are not masked.
struct Vector { row: u32, chunk: u32, n: u32, kept: u32 }

// A vector past the row's end lies on the last one and keeps nothing, so that no load waits for a branch.
fn find_vector(row: Row, index: u32) -> Vector {
    let clamped = min(index, row.vectors - 1u);
    let block = clamped / BLOCK_VECTORS;
    let col = clamped % BLOCK_VECTORS * PER_CHUNK;
    let n = load_columns(row.first_block + block) * BLOCK + col;
    var kept = select(0u, BLOCK, index < row.vectors);
    if IS_CAUSAL { kept = min(kept, row.m + 1u - min(n, row.m + 1u)); }
    return Vector(row.sparse + block * BLOCK, col / PER_CHUNK, n, kept);
}

// Without a causal mask, a vector is kept whole or not at all.
fn masked(vector: Vector, values: Values, filler: f32) -> Values {
    const LOW = vec4(0u, 1u, 2u, 3u) * u32(IS_CAUSAL);
    const HIGH = LOW + HALF_STRIDE * u32(IS_CAUSAL);
    let kept = vec4(vector.kept);
    return Values(select(vec4(filler), values[0], LOW < kept), select(vec4(filler), values[1], HIGH < kept));
}

#for name in inputs
{{ input(name) }}
fn read_vector_{{ name }}(vector: Vector) -> Values {
    let address = {{ name }}_row(vector.row) + vector.chunk;
    var values = unpack(load_{{ name }}(address));
    if IS_F32 { values[1] = bitcast<vec4<f32>>(load_{{ name }}(address + HALF_STRIDE / 4u)); }
    return values;
}
#endfor

{{ output(result) }}
fn write_vector(vector: Vector, values: Values) {
    let address = {{ result }}_row(vector.row) + vector.chunk;
    store_{{ result }}(address, pack(values));
    if IS_F32 { store_{{ result }}(address + HALF_STRIDE / 4u, bitcast<vec4<u32>>(values[1])); }
}
