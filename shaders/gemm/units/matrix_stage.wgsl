// How panels lie in shared memory for matrix units: as in memory, with a spare chunk after each run, which keeps
// a fragment's lines in different banks.
//
// The subgroups take the tile's fragments in turn along both sides, so that a short tile occupies them all.

const_assert BLOCK_N % (ACROSS * MMA_SIZE) == 0u;

// The workgroup is sized for the largest subgroup. If the driver picks a smaller one, the extra subgroups help
// to stage and to store, but do not multiply.
#if has_spare_subgroups
fn multiplies(thread: Thread) -> bool { return thread.subgroup < DOWN * ACROSS; }
#else
fn multiplies(thread: Thread) -> bool { return true; }
#endif

fn fragment_row(thread: Thread, index: u32) -> u32 { return (index * DOWN + thread.subgroup / ACROSS % DOWN) * MMA_SIZE; }
fn fragment_col(thread: Thread, index: u32) -> u32 { return (index * ACROSS + thread.subgroup % ACROSS) * MMA_SIZE; }

fn run_pitch(operand_tile: Operand) -> u32 { return operand_tile.chunks + 1u; }
fn line_in_run(operand_tile: Operand, run: u32) -> u32 { return run; }

fn first_run(operand_tile: Operand, thread: Thread) -> u32 {
    if operand_tile.chunks == 4u && THREADS % 32u == 0u {
        // Eight threads store at once. They take runs that are four apart, which do not share a bank.
        return thread.index / 32u * 8u + (thread.index & 4u) + thread.index / 8u % 4u;
    }
    return thread.index / operand_tile.chunks;
}

#if tiling.staging == "direct"
// The neighbouring chunks that one lane of a direct loader takes.
#if is_packed
fn lane_chunks(operand_tile: Operand) -> u32 { return min(operand_tile.depth / 32u, 4u); }
#else
fn lane_chunks(operand_tile: Operand) -> u32 { return 2u; }
#endif

// Gives k the order that it has in the direct loader's fragments. This chunk's counterpart there belongs to
// one lane of a quad, and that lane holds one word of each of four staged chunks.
fn put_chunk(operand_tile: Operand, buffer: u32, run: u32, place: u32, chunk: vec4<u32>) {
    let taken = lane_chunks(operand_tile);
    let lane = place / taken % 4u;
    let at = buffer + operand_tile.start + run * run_pitch(operand_tile) + (place / (4u * taken) * taken + place % taken) * 4u;
    set_smem_word(at, lane, chunk.x);
    set_smem_word(at + 1u, lane, chunk.y);
    set_smem_word(at + 2u, lane, chunk.z);
    set_smem_word(at + 3u, lane, chunk.w);
}
#else
fn put_chunk(operand_tile: Operand, buffer: u32, run: u32, place: u32, chunk: vec4<u32>) {
    set_smem_chunk(buffer + operand_tile.start + run * run_pitch(operand_tile) + place, chunk);
}

// Zeroes what the thread has put into shared memory from outside the sum.
fn mask_turn(operand_tile: Operand, thread: Thread, turn: u32, tile: Tile, step: Step) {
    let at = operand_tile.start + own_run(operand_tile, thread, turn) * run_pitch(operand_tile) + own_chunk(operand_tile, thread);
    let kept = within_sum(operand_tile, staged_place(operand_tile, thread, turn), tile, step);
    if !operand_tile.is_transposed {
        set_smem_chunk(at, keep_plain(smem_chunk(at), kept));
    } else if kept.y == 0u {
        set_smem_chunk(at, vec4(0u));
    }
}
#endif

// From the panel's start.
fn fragment_offset(operand_tile: Operand, line: u32, k: u32) -> u32 {
    if operand_tile.is_transposed { return k * run_pitch(operand_tile) + line / PER_CHUNK; }
    return line * run_pitch(operand_tile) + k / PER_CHUNK;
}

// The subgroup's first fragment is found apart, so that the others lie at constant distances from it.
fn read_left(operand_tile: Operand, thread: Thread, buffer: u32, index: u32, k: u32) -> LeftFragment {
    let first = buffer + operand_tile.start + fragment_offset(operand_tile, fragment_row(thread, 0u), 0u);
    return load_left_fragment(first + fragment_offset(operand_tile, index * DOWN * MMA_SIZE, k), run_pitch(operand_tile));
}

fn read_right(operand_tile: Operand, thread: Thread, buffer: u32, index: u32, k: u32) -> RightFragment {
    let first = buffer + operand_tile.start + fragment_offset(operand_tile, fragment_col(thread, 0u), 0u);
    return load_right_fragment(first + fragment_offset(operand_tile, index * ACROSS * MMA_SIZE, k), run_pitch(operand_tile));
}
