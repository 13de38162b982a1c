// dsd and dds: c = op(a)·op(b), where one operand is sparse and c is dense.
//
// The sparse operand is [Z, nnz, block, block], and the others are [Z, H, rows, columns]. A line is a block row of c in
// dsd, and a block column in dds. A workgroup owns one tile of c: a line or PART of one, by a STRIP of the free dimension.
// Its sum runs over that line's stored blocks alone.

#include "lib/gemm.wgsl"
#include "blocksparse/block.wgsl"

const PART = select(BLOCK_N, BLOCK_M, SPARSE_LEFT);
const STRIP = select(BLOCK_M, BLOCK_N, SPARSE_LEFT);
const SPARSE_MN_MAJOR = select(RIGHT_MN_MAJOR, LEFT_MN_MAJOR, SPARSE_LEFT);
const DENSE_MN_MAJOR = select(LEFT_MN_MAJOR, RIGHT_MN_MAJOR, SPARSE_LEFT);

struct Params {
    block: u32,
    heads: u32,
    stored: u32,
    // The lines of one head, the length of the dense product's sum, and the free dimension.
    lines: u32,
    k: u32,
    size: u32,
    // The strips that run together.
    swizzle: u32,
}
#include "lib/params.wgsl"
// (first place, blocks, line), each head's longest first.
{{ input("lines") }}
// For each place: the block's position along its line.
{{ input("indices", "u32") }}
{{ input("a") }}
{{ input("b") }}
{{ output("c") }}

// A block's number in storage. Blocks are stored row by row.
#if BY_COLUMN
{{ input("entries", "u32") }}
fn entry_at(place: u32) -> u32 { return load_entries(place); }
#else
fn entry_at(place: u32) -> u32 { return place; }
#endif

struct Tile {
    rows: u32,
    cols: u32,
    k: u32,
    z: u32,
    // Counts over Z and H.
    matrix_index: u32,
    first_place: u32,
    // Where it starts: across the lines, and along the free dimension.
    across: u32,
    along: u32,
}

fn sparse_pitch() -> u32 { return select(b_pitch(), a_pitch(), SPARSE_LEFT); }
fn dense_pitch() -> u32 { return select(a_pitch(), b_pitch(), SPARSE_LEFT); }
fn sparse_row(row: u32) -> u32 { return select(b_row(row), a_row(row), SPARSE_LEFT); }
fn dense_row(row: u32) -> u32 { return select(a_row(row), b_row(row), SPARSE_LEFT); }
fn sparse_k(k: u32) -> u32 { return select(k / PER_CHUNK, k * sparse_pitch(), SPARSE_MN_MAJOR); }
fn dense_k(k: u32) -> u32 { return select(k / PER_CHUNK, k * dense_pitch(), DENSE_MN_MAJOR); }

// What one of the line's blocks adds to an address in the sparse and in the dense operand.
fn look_up(place: u32) -> vec2<u32> { return vec2(block_start(entry_at(place)) * sparse_pitch(), dense_k(block_start(load_indices(place)))); }

#if LIST_SIZE
// A look-up in global memory would queue behind the operands' loads, so the line's list is copied here first.
var<workgroup> offsets: array<vec2<u32>, LIST_SIZE>;

fn copy_list(first_place: u32, blocks: u32) {
    for (var place = thread.index; place < blocks; place += THREADS) { offsets[place] = look_up(first_place + place); }
    workgroupBarrier();
}

fn block_offsets(tile: Tile, k: u32) -> vec2<u32> { return offsets[block_of(k)]; }
#else
fn copy_list(first_place: u32, blocks: u32) {}
fn block_offsets(tile: Tile, k: u32) -> vec2<u32> { return look_up(tile.first_place + block_of(k)); }
#endif

fn mn_offset(tile: Tile, mn: u32, is_sparse: bool) -> u32 {
    if is_sparse {
        let within = within_block(tile.across) + mn;
        return sparse_row(block_start(tile.z * params.stored)) + select(within * sparse_pitch(), within / PER_CHUNK, SPARSE_MN_MAJOR);
    }
    if DENSE_MN_MAJOR { return dense_row(tile.matrix_index * params.k) + (tile.along + mn) / PER_CHUNK; }
    return dense_row(tile.matrix_index * params.size + tile.along + mn);
}

fn k_offset(tile: Tile, k: u32, is_sparse: bool) -> u32 {
    if is_sparse { return block_offsets(tile, k).x + sparse_k(within_block(k)); }
    return block_offsets(tile, k).y + dense_k(within_block(k));
}

fn left_row_offset(tile: Tile, row: u32) -> u32 { return mn_offset(tile, row, SPARSE_LEFT); }
fn left_k_offset(tile: Tile, k: u32) -> u32 { return k_offset(tile, k, SPARSE_LEFT); }
fn right_col_offset(tile: Tile, col: u32) -> u32 { return mn_offset(tile, col, !SPARSE_LEFT); }
fn right_k_offset(tile: Tile, k: u32) -> u32 { return k_offset(tile, k, !SPARSE_LEFT); }

fn load_left(tile: Tile, address: u32) -> vec4<u32> { return load_a(address); }
fn load_right(tile: Tile, address: u32) -> vec4<u32> { return load_b(address); }

fn store_result(tile: Tile, row: u32, col: u32, values: Values) {
    if SPARSE_LEFT {
        write_c(c_row(block_start(tile.matrix_index * params.lines) + tile.across + row), tile.along + col, params.size, values);
    } else {
        write_c(c_row(tile.matrix_index * params.size + tile.along + row) + (tile.across + col) / PER_CHUNK, 0u, 8u, values);
    }
}

fn compute_tile(workgroup: vec3<u32>) {
    // Every line passes over a few strips before the next few, so that those stay in the cache.
    let strips = div_ceil(params.size, STRIP);
    let parts = block_start(params.lines) / PART;
    let matrix_index = workgroup_index(workgroup) / (strips * parts);
    let in_matrix = workgroup_index(workgroup) % (strips * parts);
    let first_strip = in_matrix / (params.swizzle * parts) * params.swizzle;
    let index = in_matrix - first_strip * parts;
    let together = min(params.swizzle, strips - first_strip);
    let first = index / together * PART;
    let along = (first_strip + index % together) * STRIP;

    let line = load_lines(matrix_index % params.heads * params.lines + block_of(first));
    copy_list(line.x, line.y);
    let extents = vec2(PART, min(STRIP, params.size - along));
    let size = select(extents.yx, extents, SPARSE_LEFT);
    let across = block_start(line.z) + within_block(first);
    multiply(Tile(size.x, size.y, block_start(line.y), matrix_index / params.heads, matrix_index, line.x, across, along));
}
