// dsd and dds: c = op(a)·op(b), where one operand is sparse and c is dense.
//
// The sparse operand is [Z, nnz, block, block], and the others are [Z, H, rows, columns]. A workgroup owns one
// tile of c: a block row of it (dsd) or a block column (dds), or part of one, by a strip of the free dimension.
// Its sum runs over that line's stored blocks alone.

#set sparse, dense = ("a", "b") if sparse_left else ("b", "a")
#set sparse_side, dense_side = ("left", "right") if sparse_left else ("right", "left")
#set by_column = operands[sparse_side ~ "_transposed"]
const PART = {{ "BLOCK_M" if sparse_left else "BLOCK_N" }};
const STRIP = {{ "BLOCK_N" if sparse_left else "BLOCK_M" }};

struct Params {
    block: u32,
    heads: u32,
    stored: u32,
    // The block lines of one head, the length of the dense product's sum, and the free dimension.
    lines: u32,
    depth: u32,
    size: u32,
    // The strips that run together.
    band: u32,
}
#include "lib/params.wgsl"
#include "blocksparse/block.wgsl"
// (first place, blocks, line), each head's longest first.
{{ input("lines") }}
// For each place: the block's position along its line, and its number in storage.
{{ input("indices", "u32") }}
#if by_column
{{ input("entries", "u32") }}
#endif
{{ input("a") }}
{{ input("b") }}
{{ output("c") }}

struct Tile {
    rows: u32,
    cols: u32,
    depth: u32,
    z: u32,
    // Counts over Z and H.
    matrix_index: u32,
    first_place: u32,
    // Where it starts: across the block lines, and along the free dimension.
    across: u32,
    along: u32,
}

// What one of the line's blocks adds to an address in the sparse and in the dense operand.
fn look_up(place: u32) -> vec2<u32> {
    return vec2(
        block_start({{ "load_entries(place)" if by_column else "place" }}) * {{ sparse }}_pitch(),
        block_start(load_indices(place)) {{ "* " ~ dense ~ "_pitch()" if operands[dense_side ~ "_transposed"] else "/ PER_CHUNK" }},
    );
}

#if listed
// A look-up in global memory would queue behind the operands' loads, so the line's list is copied here first.
var<workgroup> offsets: array<vec2<u32>, {{ listed }}>;
fn block_offsets(tile: Tile, k: u32) -> vec2<u32> { return offsets[block_of(k)]; }
#else
fn block_offsets(tile: Tile, k: u32) -> vec2<u32> { return look_up(tile.first_place + block_of(k)); }
#endif

fn {{ sparse_side }}_mn_offset(tile: Tile, line: u32) -> u32 {
    let within = within_block(tile.across) + line;
    return {{ sparse }}_row(block_start(tile.z * params.stored)) + within {{ "/ PER_CHUNK" if by_column else "* " ~ sparse ~ "_pitch()" }};
}

fn {{ dense_side }}_mn_offset(tile: Tile, line: u32) -> u32 {
    #if operands[dense_side ~ "_transposed"]
    return {{ dense }}_row(tile.matrix_index * params.depth) + (tile.along + line) / PER_CHUNK;
    #else
    return {{ dense }}_row(tile.matrix_index * params.size + tile.along + line);
    #endif
}

#for side, name, member in [[sparse_side, sparse, "x"], [dense_side, dense, "y"]]
fn {{ side }}_k_offset(tile: Tile, k: u32) -> u32 {
    return block_offsets(tile, k).{{ member }} + within_block(k) {{ "* " ~ name ~ "_pitch()" if operands[side ~ "_transposed"] else "/ PER_CHUNK" }};
}
#endfor

fn fetch_left(tile: Tile, address: u32) -> vec4<u32> { return load_a(address); }
fn fetch_right(tile: Tile, address: u32) -> vec4<u32> { return load_b(address); }

fn store_result(tile: Tile, row: u32, col: u32, values: Values) {
    #if sparse_left
    write_c(c_row(block_start(tile.matrix_index * params.lines) + tile.across + row), tile.along + col, params.size, values);
    #else
    write_c(c_row(tile.matrix_index * params.size + tile.along + row) + (tile.across + col) / PER_CHUNK, 0u, 8u, values);
    #endif
}

#include "gemm/multiply.wgsl"

fn run(index: u32, thread: Thread) {
    // Every line passes over one band of strips before the next, so that the band stays in the cache.
    let strips = div_ceil(params.size, STRIP);
    let parts = block_start(params.lines) / PART;
    let matrix_index = index / (strips * parts);
    let in_matrix = index % (strips * parts);
    let first_strip = in_matrix / (params.band * parts) * params.band;
    let in_band = in_matrix - first_strip * parts;
    let width = min(params.band, strips - first_strip);
    let first = in_band / width * PART;
    let along = (first_strip + in_band % width) * STRIP;

    let line = load_lines(matrix_index % params.heads * params.lines + block_of(first));
    #if listed
    for (var place = thread.index; place < line.y; place += THREADS) { offsets[place] = look_up(line.x + place); }
    workgroupBarrier();
    #endif
    let extent = min(STRIP, params.size - along);
    let across = block_start(line.z) + within_block(first);
    multiply(
        Tile({{ "PART, extent" if sparse_left else "extent, PART" }}, block_start(line.y), matrix_index / params.heads, matrix_index, line.x, across, along),
        thread,
    );
}
