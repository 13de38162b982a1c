// Without element access, sums leave through shared memory, a patch of the tile at a time: subgroups store
// their fragments, and then each thread takes eight neighbours in each of its turns.

const SUBTILE_ROWS = DOWN * MMA_SIZE;
const SUBTILE_COLS = {{ epilogue.cols }}u;
// In quads of four sums. A second result lies to the right of the first.
const SUBTILE_PITCH = {{ epilogue.pitch }}u;

const_assert BLOCK_N % SUBTILE_COLS == 0u && SUBTILE_COLS % (ACROSS * MMA_SIZE) == 0u;

fn subtile_corner(index: u32) -> vec2<u32> {
    const SUBTILES_ACROSS = BLOCK_N / SUBTILE_COLS;
    return vec2(index / SUBTILES_ACROSS * SUBTILE_ROWS, index % SUBTILES_ACROSS * SUBTILE_COLS);
}

fn subtile_offset(result: u32, place: vec2<u32>) -> u32 { return place.x * SUBTILE_PITCH + (result * SUBTILE_COLS + place.y) / 4u; }

// `index` counts the subgroup's fragments across the patch.
fn hand_over(thread: Thread, result: u32, index: u32, sums: AccFragment) {
    let first = subtile_offset(0u, vec2(fragment_row(thread, 0u), fragment_col(thread, 0u)));
    store_acc(sums, first + subtile_offset(result, vec2(0u, index * ACROSS * MMA_SIZE)), SUBTILE_PITCH);
}

fn place_in_subtile(thread: Thread, turn: u32) -> vec2<u32> {
    let taker = turn * THREADS + thread.index;
    return vec2(taker / (SUBTILE_COLS / 8u), taker % (SUBTILE_COLS / 8u) * 8u);
}

fn turn_input(tile: Tile, thread: Thread, index: u32, turn: u32) -> ResultInput {
    let place = min(subtile_corner(index) + place_in_subtile(thread, turn), vec2(tile.rows - 1u, (tile.cols - 1u) / 8u * 8u));
    return result_input(tile, place.x, place.y);
}

fn store_turn(tile: Tile, thread: Thread, index: u32, turn: u32, input: ResultInput) {
    let place = place_in_subtile(thread, turn);
    if place.x < SUBTILE_ROWS && is_in_tile(tile, subtile_corner(index) + place) {
        let at = subtile_offset(0u, place);
        store_eight(tile, subtile_corner(index) + place, Eight(
            Values(smem_floats(at), smem_floats(at + 1u)),
            #if operands.two_results
            Values(smem_floats(at + SUBTILE_COLS / 4u), smem_floats(at + SUBTILE_COLS / 4u + 1u)),
            #endif
        ), input);
    }
}

alias SubtileInputs = array<ResultInput, {{ epilogue.turns }}>;

fn subtile_inputs(tile: Tile, thread: Thread, index: u32) -> SubtileInputs {
    return SubtileInputs(
        #for turn in range(epilogue.turns)
        turn_input(tile, thread, index, {{ turn }}u),
        #endfor
    );
}

fn store_subtile(tile: Tile, thread: Thread, index: u32, inputs: SubtileInputs) {
    // The patch has been handed over.
    workgroupBarrier();
    #for turn in range(epilogue.turns)
    store_turn(tile, thread, index, {{ turn }}u, inputs[{{ turn }}]);
    #endfor
}
#for block_m in block_ms

// A patch's inputs are fetched while the patch before it is stored.
fn store_{{ block_m.rows }}_rows(tile: Tile, thread: Thread, results: Results{{ block_m.rows }}) {
    let inputs0 = subtile_inputs(tile, thread, 0u);
    #for subtile in block_m.subtiles

    #if not loop.last
    let inputs{{ loop.index }} = subtile_inputs(tile, thread, {{ loop.index }}u);
    #endif
    // What this patch replaces has been read.
    workgroupBarrier();
    if multiplies(thread) {
        #for fragment in subtile
        hand_over(thread, {{ fragment.result }}u, {{ fragment.index }}u, results.{{ rights[fragment.result] }}.f{{ fragment.row }}_{{ fragment.col }});
        #endfor
    }
    store_subtile(tile, thread, {{ loop.index0 }}u, inputs{{ loop.index0 }});
    #endfor
}
#endfor
