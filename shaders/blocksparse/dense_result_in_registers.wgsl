// dsd and dds in small tiles: c = op(a)·op(b), where one operand is sparse and c is dense.
//
// The sparse operand is [Z, nnz, BLOCK, BLOCK], and the others are [Z, H, rows, columns]. A line is a block row of c in
// dsd, and a block column in dds. A team owns one tile: a line or PART of one, by a STRIP of the free dimension. The teams
// of a workgroup take their lines' blocks in the same order, so they find each other's loads in the core's cache.
//
// With OVERLAPS, the strips do not end with the free dimension. The last one then starts early enough to fit.

#include "lib/registers.wgsl"

const PART = select(BLOCK_N, BLOCK_M, SPARSE_LEFT);
const STRIP = select(BLOCK_M, BLOCK_N, SPARSE_LEFT);
const_assert BLOCK % PART == 0u && BLOCK % BLOCK_K == 0u;
const NO_LINE = 0xffffffffu;

// `first_steps` is one head's places in `steps`. `extent` lies across the lines, and `size` is the free dimension.
struct Params { heads: u32, first_steps: u32, extent: u32, k: u32, size: u32, stored: u32 }
#include "lib/params.wgsl"
// A linked list for each split of each line, the longest line first:
// (k, the block's number in storage, the next step's place, the line). A step with no next one is past the end.
{{ input("steps") }}
const FIRST_STEPS_START = 2u;

alias Step = vec4<u32>;

struct Tile {
    first: Step,
    z: u32,
    // Counts over Z and H.
    matrix_index: u32,
    // Where it starts: within its line, and along the free dimension.
    within: u32,
    along: u32,
    // How much of its start belongs to the strip before.
    overlap: u32,
}

// Turns (rows, columns) of the result into (across the lines, along the free dimension), and back.
fn oriented(pair: vec2<u32>) -> vec2<u32> { return select(pair.yx, pair, SPARSE_LEFT); }

fn find_tile(workgroup: vec3<u32>, index: u32, split: u32) -> Tile {
    // Every line passes over SWIZZLE workgroups' strips before the next ones, so that those stay in the cache.
    let first = oriented(vec2(workgroup.x / SWIZZLE, workgroup.y * SWIZZLE + workgroup.x % SWIZZLE));
    let place = oriented(first * vec2(TILES_M, TILES_N) + vec2(index % TILES_M, index / TILES_M));
    let matrix_index = select(0u, workgroup.z, IS_BATCHED);
    let z = select(0u, matrix_index / params.heads, IS_BATCHED);
    let list = (matrix_index - z * params.heads) * params.first_steps + place.x / (BLOCK / PART) * SPLIT_K + split;
    let along = place.y * STRIP;
    var tile = Tile(load_steps(FIRST_STEPS_START + list), z, matrix_index, place.x * PART % BLOCK, along, 0u);
    if OVERLAPS {
        tile.along = min(along, params.size - STRIP);
        tile.overlap = along - tile.along;
        if along >= params.size { tile.first = Step(0u, 0u, 0u, NO_LINE); }
    }
    return tile;
}

fn first_step(tile: Tile, split: u32) -> Step { return tile.first; }
fn next_step(step: Step) -> Step { return load_steps(step.z); }
fn is_step(step: Step) -> bool { return step.z != 0u; }

// How an operand lies in its tensor.
struct Storage { start: u32, pitch: u32, vector: u32, is_mn_major: bool, is_sparse: bool }

fn left_storage() -> Storage { return Storage(a_row(0u), a_pitch(), LEFT_VECTOR, LEFT_MN_MAJOR, SPARSE_LEFT); }
fn right_storage() -> Storage { return Storage(b_row(0u), b_pitch(), RIGHT_VECTOR, RIGHT_MN_MAJOR, !SPARSE_LEFT); }

fn mn_offset(stored: Storage, tile: Tile, mn: u32) -> u32 {
    let rows_each = select(params.size, params.k, stored.is_mn_major);
    let first_row = select(tile.matrix_index * rows_each, tile.z * params.stored * BLOCK, stored.is_sparse);
    let index = select(tile.along, tile.within, stored.is_sparse) + mn;
    if stored.is_mn_major { return stored.start + first_row * stored.pitch + index / stored.vector; }
    return stored.start + (first_row + index) * stored.pitch;
}

fn step_offset(stored: Storage, step: Step) -> u32 {
    let block_row = select(0u, step.y * BLOCK, stored.is_sparse);
    let k = select(step.x, step.x % BLOCK, stored.is_sparse);
    return select(block_row * stored.pitch + k / stored.vector, (block_row + k) * stored.pitch, stored.is_mn_major);
}

fn left_row_offset(tile: Tile, row: u32) -> u32 { return mn_offset(left_storage(), tile, row); }
fn left_step_offset(step: Step) -> u32 { return step_offset(left_storage(), step); }
fn right_col_offset(tile: Tile, col: u32) -> u32 { return mn_offset(right_storage(), tile, col); }
fn right_step_offset(step: Step) -> u32 { return step_offset(right_storage(), step); }

fn has_result(tile: Tile, row: u32) -> bool { return tile.first.w != NO_LINE; }
fn is_own(tile: Tile, row: u32, col: u32) -> bool { return oriented(vec2(row, col)).y >= tile.overlap; }

fn result_at(tile: Tile, row: u32, col: u32) -> u32 {
    let corner = oriented(vec2(tile.first.w * BLOCK + tile.within, tile.along));
    let rows_each = select(params.size, params.extent, SPARSE_LEFT);
    return c_row(tile.matrix_index * rows_each + corner.x + row) + (corner.y + col) / RESULT_VECTOR;
}
