// Finds the row that a team owns. A row is walked in units of eight stored entries.

const BLOCK = {{ block }}u;
const BLOCK_UNITS = BLOCK / 8u;
// The columns from a unit's first four entries to its others. In f32 those are two chunks, and neighbouring
// lanes read neighbouring chunks.
const APART = select(4u, BLOCK / 2u, PER_CHUNK == 4u);

struct Params {
    batch: u32,
    // The block rows of one head, and of all heads.
    head_lines: u32,
    all_lines: u32,
    stored: u32,
    // This dispatch's share of the table of block rows.
    first_line: u32,
    lines: u32,
    // The blocks in each block row, where all have the same.
    length: u32,
    rel_width: u32,
    // The scale is sign · magnitude.
    sign: f32,
    magnitude: f32,
}
#include "lib/params.wgsl"
#if not regular
// (first block, blocks, block row over all heads)
{{ input("block_rows") }}
#endif
#if causal or relative
{{ input("columns", "u32") }}
#endif

struct Row {
    // Teams past the last row repeat it, and store nothing.
    exists: bool,
    units: u32,
    first_block: u32,
    // Its first row in a sparse tensor, its row in a dense one, and its row in its own matrix.
    sparse: u32,
    dense: u32,
    m: u32,
}

fn find_row(team: u32) -> Row {
    let batch = {{ "params.batch" if is_batched else "1u" }};
    let wanted = team / BLOCK / batch;
    let z = team / BLOCK % batch;
    let place = params.first_line + min(wanted, params.lines - 1u);
    #if regular
    let line = vec3(place * params.length, params.length, place);
    #else
    let line = load_block_rows(place).xyz;
    #endif
    let within = team % BLOCK;
    return Row(
        wanted < params.lines,
        line.y * BLOCK_UNITS,
        line.x,
        (z * params.stored + line.x) * BLOCK + within,
        (z * params.all_lines + line.z) * BLOCK + within,
        line.z % params.head_lines * BLOCK + within,
    );
}

struct Unit {
    // Where it lies in a sparse tensor.
    row: u32,
    chunk: u32,
    // Its first column in the matrix.
    n: u32,
    // How many of the columns from there on are not masked.
    kept: u32,
}

// A unit past the row's end lies on the last one and keeps nothing, so that no load waits for a branch.
fn find_unit(row: Row, index: u32) -> Unit {
    let clamped = min(index, row.units - 1u);
    let block = clamped / BLOCK_UNITS;
    let col = clamped % BLOCK_UNITS * PER_CHUNK;
    var unit = Unit(row.sparse + block * BLOCK, col / PER_CHUNK, 0u, select(0u, BLOCK, index < row.units));
    #if causal or relative
    unit.n = load_columns(row.first_block + block) * BLOCK + col;
    #endif
    #if causal
    unit.kept = min(unit.kept, row.m + 1u - min(unit.n, row.m + 1u));
    #endif
    return unit;
}

fn mask_unit(unit: Unit, values: Values, filler: f32) -> Values {
    let places = {{ "vec4(0u, 1u, 2u, 3u)" if causal else "vec4(0u)" }};
    return Values(
        select(vec4(filler), values[0], places < vec4(unit.kept)),
        select(vec4(filler), values[1], places{{ " + APART" if causal else "" }} < vec4(unit.kept)),
    );
}
#for name in read

fn read_unit_{{ name }}(unit: Unit) -> Values {
    let address = {{ name }}_row(unit.row) + unit.chunk;
    #if IS_F32
    return Values(bitcast<vec4<f32>>(load_{{ name }}(address)), bitcast<vec4<f32>>(load_{{ name }}(address + APART / 4u)));
    #else
    return unpack(load_{{ name }}(address));
    #endif
}
#endfor

fn write_unit(unit: Unit, values: Values) {
    let address = {{ written }}_row(unit.row) + unit.chunk;
    store_{{ written }}(address, pack(values));
    #if IS_F32
    store_{{ written }}(address + APART / 4u, bitcast<vec4<u32>>(values[1]));
    #endif
}
