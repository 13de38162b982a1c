// The columns that a tile sees, BLOCK_N in each step.
//
// They follow a list of entries, which come from the layout's table or else are 0, 1, 2 and so on. Each names a block, and
// one of the COL_HEADS heads that share the tile's keys. A step takes part of a large block, or several small ones. So the
// loop counts in segments, which are neighbouring columns of one block and one step.

const BLOCK = select(BLOCK_N, LAYOUT_BLOCK, LAYOUT_BLOCK > 0u);
const SEGMENT = min(BLOCK, BLOCK_N);
const BLOCK_SEGMENTS = BLOCK / SEGMENT;
const STEP_SEGMENTS = BLOCK_N / SEGMENT;
const_assert BLOCK % SEGMENT == 0u && BLOCK_N % SEGMENT == 0u;

struct Range { first: u32, end: u32 }

struct Tile {
    rows: Rows,
    slot: u32,
    // The sequence's keys.
    length: u32,
    segments: Range,
    // The positions that all of the tile's rows see.
    seen_by_all: Range,
}

// The positions that the causal rule, the window and the sequence's length let a row see.
fn seen_from(position: u32, length: u32) -> Range {
    let diagonal = select(i32(position + length) - i32(params.row_count), i32(position + params.col_count) - i32(length), BY_KEYS);
    let most = select(length, select(0u, params.col_count, position < length), BY_KEYS);
    let end = clamp(diagonal + i32(params.above) + 1, 0, i32(most));
    return Range(u32(clamp(diagonal - i32(params.below), 0, end)), u32(end));
}

fn length_of(rows: Rows) -> u32 {
    let keys = select(params.col_count, params.row_count, BY_KEYS);
    if params.has_lengths == 0u { return keys; }
    return u32(clamp(stated_length(rows.key_head), 0, i32(keys)));
}

// An item of work is a tile, or one split of its columns.
struct Item { tile: u32, slot: u32 }

#if LAYOUT_BLOCK
fn entry_at(index: u32) -> u32 { return load_table(index); }
fn item_at(index: u32) -> Item { return Item(table_record(index).x, table_record(index).w); }

// The first of a rising list's entries that is at least `least`.
fn search(entries: Range, least: u32) -> u32 {
    if entries.first == entries.end || entry_at(entries.first) >= least { return entries.first; }
    if entry_at(entries.end - 1u) < least { return entries.end; }
    var rest = entries;
    while rest.first < rest.end {
        let middle = (rest.first + rest.end) / 2u;
        if entry_at(middle) < least { rest.first = middle + 1u; } else { rest.end = middle; }
    }
    return rest.first;
}

// The part of the list that an item takes, if its tile sees the entries `seen`.
fn entries_of(index: u32, seen: Range) -> Range {
    var entries = Range(table_record(index).y, table_record(index).z);
    if seen.first > 0u { entries.first = search(entries, seen.first); }
    if seen.end < div_ceil(params.col_count, BLOCK) * COL_HEADS { entries.end = search(entries, seen.end); }
    return entries;
}
#else
fn entry_at(index: u32) -> u32 { return index; }

// Under the causal rule the longest come first. From `params.fold` on the shortest do, to join those on their cores.
fn item_at(index: u32) -> Item {
    let turn = index / params.splits;
    let rank = select(turn, params.head_tiles - 1u - (turn - params.fold), turn >= params.fold);
    let tile = select(params.head_tiles - 1u - rank, rank, BY_KEYS);
    return Item(tile, select(NO_SLOT, tile * params.splits + index % params.splits, params.slots > 0u));
}

fn entries_of(index: u32, seen: Range) -> Range {
    let split = index % params.splits;
    let share = div_ceil(max(seen.end, seen.first) - seen.first, params.splits);
    return Range(seen.first + split * share, min(seen.first + (split + 1u) * share, seen.end));
}
#endif

fn tile_of(matrix: u32, index: u32) -> Tile {
    let item = item_at(index);
    let rows = rows_of(matrix, item.tile);
    let length = length_of(rows);
    let last_position = rows.first_position + rows.positions - 1u;
    let first = seen_from(rows.first_position, length);
    let last = seen_from(last_position, length);
    // Keys from the sequence's length on see nothing.
    let last_key = max(min(last_position + 1u, length), rows.first_position + 1u) - 1u;
    let end = select(last.end, seen_from(last_key, length).end, BY_KEYS);
    let entries = entries_of(index, Range(first.first / BLOCK * COL_HEADS, select(0u, div_ceil(end, BLOCK) * COL_HEADS, first.first < end)));
    return Tile(
        rows,
        select(matrix * params.slots + item.slot, NO_SLOT, item.slot == NO_SLOT),
        length,
        Range(entries.first * BLOCK_SEGMENTS, entries.end * BLOCK_SEGMENTS),
        Range(last.first, min(first.end, last.end)),
    );
}

// Where a row is in its tensors. Keys from the sequence's length on are never read.
fn row_in_tensor(tile: Tile, row: u32) -> u32 {
    if BY_KEYS { return tensor_row(tile.rows.key_head, 1u, 0u, params.row_count, min(position_of(tile.rows, row), tile.length - 1u)); }
    return result_row(tile.rows, row);
}

// Segments past the end repeat the last, so that they too load only what the tile may read.
struct Step { first_segment: u32, entries: array<u32, STEP_SEGMENTS> }

fn step_from(tile: Tile, first_segment: u32) -> Step {
    var entries: array<u32, STEP_SEGMENTS>;
    @unroll for (var i = 0u; i < STEP_SEGMENTS; i++) { entries[i] = entry_at(min(first_segment + i, tile.segments.end - 1u) / BLOCK_SEGMENTS); }
    return Step(first_segment, entries);
}

// From here on, `col` counts the columns of one step.
fn entry_of(step: Step, col: u32) -> u32 {
    var entry = step.entries[0];
    @unroll for (var i = 0u; i < STEP_SEGMENTS - 1u; i++) { entry = select(entry, step.entries[i + 1u], col >= (i + 1u) * SEGMENT); }
    return entry;
}

fn col_position(step: Step, col: u32) -> u32 {
    return entry_of(step, col) / COL_HEADS * BLOCK + step.first_segment % BLOCK_SEGMENTS * SEGMENT + col % SEGMENT;
}

fn col_head(tile: Tile, step: Step, col: u32) -> u32 { return tile.rows.key_head * COL_HEADS + entry_of(step, col) % COL_HEADS; }

// Columns past the end repeat the last, which lies in the same block.
fn loaded_position(tile: Tile, step: Step, col: u32) -> u32 {
    return min(col_position(step, col), select(tile.length, params.col_count, BY_KEYS) - 1u);
}

fn col_in_tensor(tile: Tile, step: Step, col: u32) -> u32 {
    return tensor_row(tile.rows.key_head, COL_HEADS, entry_of(step, col) % COL_HEADS, params.col_count, loaded_position(tile, step, col));
}

fn has_col(tile: Tile, step: Step, col: u32) -> bool { return step.first_segment + col / SEGMENT < tile.segments.end; }

// Whether every row sees every column of the step. Positions rise along the list. A mask may hide any.
fn is_unmasked(tile: Tile, step: Step) -> bool {
    if HAS_MASK { return false; }
    return has_col(tile, step, BLOCK_N - 1u)
        & (col_position(step, 0u) >= tile.seen_by_all.first)
        & (col_position(step, BLOCK_N - 1u) < tile.seen_by_all.end);
}
