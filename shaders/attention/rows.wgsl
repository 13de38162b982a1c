// The rows of the score matrix that one tile has. They are query rows, or keys in the kernels that sum the gradients of
// keys. The matrix's columns are of the opposite kind, and the tile's loop runs over them.
//
// A tile has up to `span` neighbouring positions in each of a pack of heads that share their keys. A score matrix is one
// pack, or with a layout for each head all the packs of a sequence. crates/ops/src/attention/schedule.rs has the host's side.

// The slot of a workgroup that takes all of its tile's columns, and so stores no partial sums.
const NO_SLOT = 0xffffffffu;
// A row of partial sums: each result's row, and then a chunk for the row max and the row sums.
const PARTIAL_CHUNKS = RESULT_COUNT * HEAD_SIZE / 4u + 1u;

struct Params {
    row_count: u32,
    col_count: u32,
    key_heads: u32,
    // The rows' heads that share a key head, the packs that they make, and the heads of a full pack.
    row_heads: u32,
    packs: u32,
    pack_heads: u32,
    span: u32,
    head_tiles: u32,
    matrix_packs: u32,
    // The score matrices, and how many take turns along the grid.
    matrices: u32,
    swizzle: u32,
    // Of one matrix: its items of work, its tiles with partial sums, and their slots.
    items: u32,
    split_tiles: u32,
    slots: u32,
    splits: u32,
    fold: u32,
    has_lengths: u32,
    // How far a row sees below and above its position.
    below: u32,
    above: u32,
    // scale = factor · magnitude, and rate = magnitude / ln 2.
    scale: f32,
    factor: f32,
    magnitude: f32,
    rate: f32,
    #if HAS_SOFTCAP
    cap: f32,
    inverse_cap: f32,
    #endif
    #if IS_FORWARD
    has_lse: u32,
    #else
    // Where the parts of `statistics` start, and the rows' measures in `partials`.
    queries: u32,
    first_offset: u32,
    first_max: u32,
    first_error: u32,
    first_measure: u32,
    #endif
}
#include "lib/params.wgsl"
#include "attention/order.wgsl"
#if LAYOUT_BLOCK
{{ input("table", "u32") }}

fn table_record(index: u32) -> vec4<u32> {
    return vec4(load_table(4u * index), load_table(4u * index + 1u), load_table(4u * index + 2u), load_table(4u * index + 3u));
}
#endif

struct Rows {
    // Heads count over the batch.
    key_head: u32,
    first_head: u32,
    heads: u32,
    first_position: u32,
    positions: u32,
    // 2^20 / span, rounded up.
    per_span: u32,
}

fn rows_of(matrix: u32, tile: u32) -> Rows {
    let pack = matrix * params.matrix_packs + tile / params.head_tiles;
    let key_head = pack / params.packs;
    let head = pack % params.packs * params.pack_heads;
    let position = tile % params.head_tiles * params.span;
    return Rows(
        key_head,
        key_head * params.row_heads + head,
        min(params.pack_heads, params.row_heads - head),
        position,
        min(params.span, params.row_count - position),
        div_ceil(1u << 20u, params.span),
    );
}

// Both count from the tile's first. A division would take twenty instructions.
fn head_and_position(rows: Rows, row: u32) -> vec2<u32> {
    let head = (row * rows.per_span) >> 20u;
    return vec2(head, row - head * params.span);
}

fn has_row(rows: Rows, row: u32) -> bool { return all(head_and_position(rows, row) < vec2(rows.heads, rows.positions)); }

// A row that the tile lacks repeats one that it has.
fn head_of(rows: Rows, row: u32) -> u32 { return rows.first_head + min(head_and_position(rows, row).x, rows.heads - 1u); }
fn position_of(rows: Rows, row: u32) -> u32 { return rows.first_position + min(head_and_position(rows, row).y, rows.positions - 1u); }
// The row's number over all heads, and its place in a result.
fn row_number(rows: Rows, row: u32) -> u32 { return head_of(rows, row) * params.row_count + position_of(rows, row); }

fn result_row(rows: Rows, row: u32) -> u32 {
    if !BY_TOKENS { return row_number(rows, row); }
    return tensor_row(rows.key_head, params.row_heads, head_of(rows, row) - rows.key_head * params.row_heads, params.row_count, position_of(rows, row));
}

fn partial_address(slot: u32, row: u32) -> u32 { return (slot * params.pack_heads * params.span + row) * PARTIAL_CHUNKS; }
