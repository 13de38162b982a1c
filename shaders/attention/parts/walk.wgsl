// A workgroup's walk over the others that its tile sees, BLOCK_N at a time.
//
// The walk counts in runs of neighbouring others. It follows a list of entries, from the table or else 0, 1, 2 and
// so on; each names a block and one of the heads that share the tile's keys. A step takes part of a large block, or
// several small ones.

#set compute_tile = [block or tiling.step, tiling.step] | min
#set runs = tiling.step // compute_tile
const BLOCK_N = {{ tiling.step }}u;
const BLOCK = {{ block or tiling.step }}u;
const SEGMENT = {{ compute_tile }}u;
const BLOCK_RUNS = BLOCK / SEGMENT;
const STEP_RUNS = BLOCK_N / SEGMENT;
const SHARING = {{ other_sharing }}u;

struct Range { first: u32, end: u32 }

struct Work {
    tile: Tile,
    slot: u32,
    // The sequence's keys.
    length: u32,
    runs: Range,
    // The others that all of the tile's lines see.
    common_range: Range,
}

fn other_end(length: u32) -> u32 { return {{ "params.other_count" if by_keys else "length" }}; }

// The others that the rules let an own line see.
fn seen_from(place: u32, length: u32) -> Range {
    #if by_keys
    let position = i32(place + params.other_count) - i32(length);
    let most = select(0, i32(params.other_count), place < length);
    #else
    let position = i32(place + length) - i32(params.own_count);
    let most = i32(length);
    #endif
    let end = clamp(position + i32(params.above) + 1, 0, most);
    return Range(u32(clamp(position - i32(params.below), 0, end)), u32(end));
}

fn length_of(tile: Tile) -> u32 {
    let keys = {{ "params.own_count" if by_keys else "params.other_count" }};
    if params.has_lengths == 0u { return keys; }
    return u32(clamp(stated_length(tile.key_head), 0, i32(keys)));
}

#if block
fn entry_at(index: u32) -> u32 { return load_table(index); }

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
#else
fn entry_at(index: u32) -> u32 { return index; }
#endif

// The matrix and the item of a workgroup's first tile. The matrices of a band take turns.
fn share_of(group: u32) -> vec2<u32> {
    let matrix_groups = div_ceil(params.items, WORKGROUP_TILES);
    let first_matrix = group / (params.band * matrix_groups) * params.band;
    let band = min(params.band, params.matrices - first_matrix);
    let in_band = group - first_matrix * matrix_groups;
    return vec2(first_matrix + in_band % band, in_band / band * WORKGROUP_TILES);
}

fn work_of(matrix: u32, item: u32) -> Work {
    #if block
    let record = table_record(item);
    let number = record.x;
    let slot = record.w;
    #else
    // Under the causal rule these come longest first.
    let number = {{ "" if by_keys else "params.head_tiles - 1u - " }}item / params.slices;
    let slice = item % params.slices;
    let slot = select(NO_SLOT, number * params.slices + slice, params.slices > 1u);
    #endif

    let tile = tile_of(matrix, number);
    let length = length_of(tile);
    let last_place = tile.first_place + tile.places - 1u;
    let first = seen_from(tile.first_place, length);
    let last = seen_from(last_place, length);
    let end = {{ "seen_from(max(min(last_place + 1u, length), tile.first_place + 1u) - 1u, length)" if by_keys else "last" }}.end;
    let seen = Range(first.first / BLOCK * SHARING, select(0u, div_ceil(end, BLOCK) * SHARING, first.first < end));
    #if block
    var entries = Range(record.y, record.z);
    if seen.first > 0u { entries.first = search(entries, seen.first); }
    if seen.end < div_ceil(params.other_count, BLOCK) * SHARING { entries.end = search(entries, seen.end); }
    #else
    let share = div_ceil(max(seen.end, seen.first) - seen.first, params.slices);
    let entries = Range(seen.first + slice * share, min(seen.first + (slice + 1u) * share, seen.end));
    #endif
    return Work(
        tile,
        select(matrix * params.slots + slot, NO_SLOT, slot == NO_SLOT),
        length,
        Range(entries.first * BLOCK_RUNS, entries.end * BLOCK_RUNS),
        Range(last.first, min(first.end, last.end)),
    );
}

// The tensor row that an own line is loaded from. Keys from the sequence's length on are never read.
fn tensor_row(work: Work, line: u32) -> u32 {
    #if by_keys
    return work.tile.first_head * params.own_count + min(place_of(work.tile, line), work.length - 1u);
    #else
    return row_of(work.tile, line);
    #endif
}

// Runs past the walk's end repeat its last, so that they too load only what the tile may read.
struct Step { first_run: u32, entries: array<u32, STEP_RUNS> }

fn step_from(work: Work, first_run: u32) -> Step {
    return Step(first_run, array(
        #for index in range(runs)
        entry_at(min(first_run + {{ index }}u, work.runs.end - 1u) / BLOCK_RUNS),
        #endfor
    ));
}

fn entry_of(step: Step, offset: u32) -> u32 {
    var entry = step.entries[0];
    #for index in range(1, runs)
    entry = select(entry, step.entries[{{ index }}], offset >= {{ index * compute_tile }}u);
    #endfor
    return entry;
}

// An `offset` counts the others of a step.
fn other_place(step: Step, offset: u32) -> u32 {
    return entry_of(step, offset) / SHARING * BLOCK + step.first_run % BLOCK_RUNS * SEGMENT + offset % SEGMENT;
}

fn other_head(work: Work, step: Step, offset: u32) -> u32 { return work.tile.key_head * SHARING + entry_of(step, offset) % SHARING; }

// Others past the end repeat the last, which lies in the same block.
fn loaded_place(work: Work, step: Step, offset: u32) -> u32 { return min(other_place(step, offset), other_end(work.length) - 1u); }

fn col_tensor_row(work: Work, step: Step, offset: u32) -> u32 {
    return other_head(work, step, offset) * params.other_count + loaded_place(work, step, offset);
}

fn is_in_walk(work: Work, step: Step, offset: u32) -> bool { return step.first_run + offset / SEGMENT < work.runs.end; }

// Whether every own line sees every other of the step. Places rise along a walk.
fn is_whole(work: Work, step: Step) -> bool {
    return is_in_walk(work, step, BLOCK_N - 1u)
        & (other_place(step, 0u) >= work.common_range.first)
        & (other_place(step, BLOCK_N - 1u) < work.common_range.end);
}
