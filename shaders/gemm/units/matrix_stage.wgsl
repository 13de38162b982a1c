// How panels lie in the stage for matrix units: as in memory, with a spare chunk after each run, which keeps
// a fragment's lines in different banks.
//
// The subgroups take the tile's fragments in turn along both sides, so that a short tile occupies them all.

const_assert TILE_COLS % (ACROSS * SIDE) == 0u;

// The workgroup is sized for the largest subgroup. If the driver picks a smaller one, the extra subgroups help
// to stage and to store, but do not multiply.
#if has_spare_subgroups
fn multiplies(thread: Thread) -> bool { return thread.subgroup < DOWN * ACROSS; }
#else
fn multiplies(thread: Thread) -> bool { return true; }
#endif

fn fragment_row(thread: Thread, index: u32) -> u32 { return (index * DOWN + thread.subgroup / ACROSS % DOWN) * SIDE; }
fn fragment_col(thread: Thread, index: u32) -> u32 { return (index * ACROSS + thread.subgroup % ACROSS) * SIDE; }

fn run_pitch(panel: Panel) -> u32 { return panel.chunks + 1u; }
fn line_in_run(panel: Panel, run: u32) -> u32 { return run; }

fn first_run(panel: Panel, thread: Thread) -> u32 {
    if panel.chunks == 4u && THREADS % 32u == 0u {
        // Eight threads store at once. They take runs that are four apart, which do not share a bank.
        return thread.index / 32u * 8u + (thread.index & 4u) + thread.index / 8u % 4u;
    }
    return thread.index / panel.chunks;
}

#if tiling.staging == "direct"
// The neighbouring chunks that one lane of a direct loader takes.
#if is_packed
fn lane_chunks(panel: Panel) -> u32 { return min(panel.depth / 32u, 4u); }
#else
fn lane_chunks(panel: Panel) -> u32 { return 2u; }
#endif

// Gives k the order that it has in the direct loader's fragments. This chunk's counterpart there belongs to
// one lane of a quad, and that lane holds one word of each of four staged chunks.
fn put_chunk(panel: Panel, buffer: u32, run: u32, place: u32, chunk: vec4<u32>) {
    let taken = lane_chunks(panel);
    let lane = place / taken % 4u;
    let at = buffer + panel.start + run * run_pitch(panel) + (place / (4u * taken) * taken + place % taken) * 4u;
    stage_word(at, lane, chunk.x);
    stage_word(at + 1u, lane, chunk.y);
    stage_word(at + 2u, lane, chunk.z);
    stage_word(at + 3u, lane, chunk.w);
}
#else
fn put_chunk(panel: Panel, buffer: u32, run: u32, place: u32, chunk: vec4<u32>) {
    stage_chunk(buffer + panel.start + run * run_pitch(panel) + place, chunk);
}

// Zeroes what the thread has put into the stage from outside the sum.
fn mask_turn(panel: Panel, thread: Thread, turn: u32, tile: Tile, step: Step) {
    let at = panel.start + own_run(panel, thread, turn) * run_pitch(panel) + own_chunk(panel, thread);
    let kept = within_sum(panel, staged_place(panel, thread, turn), tile, step);
    if !panel.is_transposed {
        stage_chunk(at, keep_plain(staged_chunk(at), kept));
    } else if kept.y == 0u {
        stage_chunk(at, vec4(0u));
    }
}
#endif

// From the panel's start.
fn fragment_offset(panel: Panel, line: u32, k: u32) -> u32 {
    if panel.is_transposed { return k * run_pitch(panel) + line / PER_CHUNK; }
    return line * run_pitch(panel) + k / PER_CHUNK;
}

// The subgroup's first fragment is found apart, so that the others lie at constant distances from it.
fn read_left(panel: Panel, thread: Thread, buffer: u32, index: u32, k: u32) -> LeftFragment {
    let first = buffer + panel.start + fragment_offset(panel, fragment_row(thread, 0u), 0u);
    return load_left_fragment(first + fragment_offset(panel, index * DOWN * SIDE, k), run_pitch(panel));
}

fn read_right(panel: Panel, thread: Thread, buffer: u32, index: u32, k: u32) -> RightFragment {
    let first = buffer + panel.start + fragment_offset(panel, fragment_col(thread, 0u), 0u);
    return load_right_fragment(first + fragment_offset(panel, index * ACROSS * SIDE, k), run_pitch(panel));
}
