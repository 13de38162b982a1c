// A tile: the own lines of one workgroup. They are query rows, or keys where the gradients of keys are summed.
// The lines of the opposite kind, which the workgroup walks over, are the others.
//
// A tile has up to `span` neighbouring lines of each of a pack of heads that share their keys. A matrix is one pack,
// or with a layout for each head all the packs of a sequence. crates/ops/src/attention/schedule.rs has the host's side.

const HEAD_SIZE = {{ head_size }}u;
// The slot of a workgroup that walks all of its tile's others, and so stores no partial sums.
const NO_SLOT = 0xffffffffu;
// A line of partial sums: each result's row, and then a quad for the softmax's peak and sums.
const PARTIAL_QUADS = {{ results | length }}u * HEAD_SIZE / 4u + 1u;

struct Params {
    own_count: u32,
    other_count: u32,
    key_heads: u32,
    // The own heads that share a key head, the packs that they make, and the heads of a full pack.
    own_sharing: u32,
    packs: u32,
    pack_heads: u32,
    span: u32,
    head_tiles: u32,
    matrix_packs: u32,
    // The matrices, and how many take turns along the grid.
    matrices: u32,
    band: u32,
    // Of one matrix: its workgroups, its tiles with partial sums, and their slots.
    items: u32,
    joins: u32,
    slots: u32,
    slices: u32,
    has_lengths: u32,
    // How far an own line sees below and above its position.
    below: u32,
    above: u32,
    // scale = factor * magnitude, and rate = magnitude / ln 2.
    scale: f32,
    factor: f32,
    magnitude: f32,
    rate: f32,
    #if results[0].name != "o"
    // Where the parts of `statistics` start, and the rows' measures in `partials`.
    queries: u32,
    first_offset: u32,
    first_max: u32,
    first_error: u32,
    first_measure: u32,
    #endif
}
#include "lib/params.wgsl"

#if block
{{ input("table", "u32") }}
fn table_record(index: u32) -> vec4<u32> {
    return vec4(load_table(4u * index), load_table(4u * index + 1u), load_table(4u * index + 2u), load_table(4u * index + 3u));
}
#endif

struct Tile {
    // Key heads and own heads count over the batch.
    key_head: u32,
    first_head: u32,
    heads: u32,
    first_place: u32,
    places: u32,
    // 2^20 / span, rounded up.
    per_span: u32,
}

fn tile_of(matrix: u32, number: u32) -> Tile {
    let pack = matrix * params.matrix_packs + number / params.head_tiles;
    let key_head = pack / params.packs;
    let head = pack % params.packs * params.pack_heads;
    let place = number % params.head_tiles * params.span;
    return Tile(
        key_head,
        key_head * params.own_sharing + head,
        min(params.pack_heads, params.own_sharing - head),
        place,
        min(params.span, params.own_count - place),
        div_ceil(1u << 20u, params.span),
    );
}

// A line's head and place within the tile. A division would take twenty instructions.
fn split_line(tile: Tile, line: u32) -> vec2<u32> {
    let head = (line * tile.per_span) >> 20u;
    return vec2(head, line - head * params.span);
}

fn has_line(tile: Tile, line: u32) -> bool { return all(split_line(tile, line) < vec2(tile.heads, tile.places)); }

// A line that the tile lacks repeats one that it has.
fn head_of(tile: Tile, line: u32) -> u32 { return tile.first_head + min(split_line(tile, line).x, tile.heads - 1u); }
fn place_of(tile: Tile, line: u32) -> u32 { return tile.first_place + min(split_line(tile, line).y, tile.places - 1u); }
fn row_of(tile: Tile, line: u32) -> u32 { return head_of(tile, line) * params.own_count + place_of(tile, line); }

fn partial_address(slot: u32, line: u32) -> u32 {
    return (slot * params.pack_heads * params.span + line) * PARTIAL_QUADS;
}
