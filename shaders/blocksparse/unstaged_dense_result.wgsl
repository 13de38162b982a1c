// dsd and dds on the unstaged loop: c = op(a)·op(b), where one operand is sparse and c is dense.
//
// The sparse operand is [Z, nnz, BLOCK, BLOCK], and the others are [Z, H, rows, columns]. A tile is a block row of
// c (dsd) or a block column (dds), or part of one, by a strip of the free dimension. The workers of a workgroup
// walk their lines in the same direction, so what one fetches of the dense operand, others find in the core's cache.
//
// With `overlaps`, the free dimension is not whole bands of strips. The last strip then starts early enough to fit.

#set sparse, dense = (left, right) if sparse_left else (right, left)
const BLOCK = {{ block }}u;
const PART = {{ sparse.lines }}u;
const STRIP = {{ dense.lines }}u;
const SWIZZLE = {{ teams.band }}u;
const NO_LINE = 0xffffffffu;

// The places in `steps` of one head's first steps, the extents of its matrices, and the stored blocks.
struct Params { heads: u32, first_steps: u32, breadth: u32, depth: u32, size: u32, stored: u32 }
#include "lib/params.wgsl"
// A linked list for each slice of each line, the longest line first:
// (k, the block's number in storage, the next step's place, the block line). A step with no next one is past the end.
{{ input("steps") }}
const FIRST_STEPS_START = 2u;

alias Step = vec4<u32>;

struct Tile {
    first: Step,
    z: u32,
    // Counts over Z and H.
    matrix_index: u32,
    // Where it starts: within its block line, and along the free dimension.
    within: u32,
    along: u32,
    // The lines at its start that belong to the strip before.
    overlap: u32,
}

fn find_tile(workgroup: vec3<u32>, team: u32, slice: u32) -> Tile {
    // Every line passes over one band of strips before the next, so that the band stays in the cache.
    let place = vec2(workgroup.x / SWIZZLE, workgroup.y * SWIZZLE + workgroup.x % SWIZZLE);
    let corner = place.{{ "xy" if sparse_left else "yx" }} * vec2(DOWN, ACROSS) + vec2(team % DOWN, team / DOWN);
    let part = corner.{{ "x" if sparse_left else "y" }};
    let matrix_index = {{ "workgroup.z" if is_batched else "0u" }};
    #if is_batched
    let z = matrix_index / params.heads;
    #else
    let z = 0u;
    #endif
    let list = (matrix_index - z * params.heads) * params.first_steps + part / (BLOCK / PART) * SLICES + slice;
    let along = corner.{{ "y" if sparse_left else "x" }} * STRIP;
    var tile = Tile(load_steps(FIRST_STEPS_START + list), z, matrix_index, part * PART % BLOCK, along, 0u);
    #if overlaps
    tile.along = min(along, params.size - STRIP);
    tile.overlap = along - tile.along;
    if along >= params.size { tile.first = Step(0u, 0u, 0u, NO_LINE); }
    #endif
    return tile;
}

fn first_step(tile: Tile, slice: u32) -> Step { return tile.first; }
fn next_step(step: Step) -> Step { return load_steps(step.z); }
fn is_step(step: Step) -> bool { return step.z != 0u; }

#set name, tensor, RUN = sparse.name, sparse.tensor, sparse.name | upper ~ "_RUN"
#if sparse.is_transposed
fn {{ name }}_mn_offset(tile: Tile, line: u32) -> u32 { return {{ tensor }}_row(tile.z * params.stored * BLOCK) + (tile.within + line) / {{ RUN }}; }
fn {{ name }}_k_offset(step: Step) -> u32 { return (step.y * BLOCK + step.x % BLOCK) * {{ tensor }}_pitch(); }
#else
fn {{ name }}_mn_offset(tile: Tile, line: u32) -> u32 { return {{ tensor }}_row(tile.z * params.stored * BLOCK + tile.within + line); }
fn {{ name }}_k_offset(step: Step) -> u32 { return step.y * BLOCK * {{ tensor }}_pitch() + step.x % BLOCK / {{ RUN }}; }
#endif

#set name, tensor, RUN = dense.name, dense.tensor, dense.name | upper ~ "_RUN"
#if dense.is_transposed
fn {{ name }}_mn_offset(tile: Tile, line: u32) -> u32 { return {{ tensor }}_row(tile.matrix_index * params.depth) + (tile.along + line) / {{ RUN }}; }
fn {{ name }}_k_offset(step: Step) -> u32 { return step.x * {{ tensor }}_pitch(); }
#else
fn {{ name }}_mn_offset(tile: Tile, line: u32) -> u32 { return {{ tensor }}_row(tile.matrix_index * params.size + tile.along + line); }
fn {{ name }}_k_offset(step: Step) -> u32 { return step.x / {{ RUN }}; }
#endif

fn has_result(tile: Tile, row: u32) -> bool { return tile.first.w != NO_LINE; }
fn is_own(tile: Tile, row: u32, col: u32) -> bool { return {{ "col" if sparse_left else "row" }} >= tile.overlap; }

fn result_at(tile: Tile, row: u32, col: u32) -> u32 {
    let across = tile.first.w * BLOCK + tile.within;
    #if sparse_left
    return c_row(tile.matrix_index * params.breadth + across + row) + (tile.along + col) / RESULT_RUN;
    #else
    return c_row(tile.matrix_index * params.size + tile.along + row) + (across + col) / RESULT_RUN;
    #endif
}

#include "gemm/unstaged/multiply.wgsl"
