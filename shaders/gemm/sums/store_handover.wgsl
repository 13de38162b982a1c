// Without element access, sums leave through workgroup memory, a patch of the tile at a time: subgroups store
// their fragments, and then each thread takes eight neighbours in each of its turns.

const PATCH_ROWS = DOWN * SIDE;
const PATCH_COLS = {{ handover.cols }}u;
// In quads of four sums. A second result lies to the right of the first.
const PATCH_PITCH = {{ handover.pitch }}u;

const_assert TILE_COLS % PATCH_COLS == 0u && PATCH_COLS % (ACROSS * SIDE) == 0u;

fn patch_corner(index: u32) -> vec2<u32> {
    const PATCHES_ACROSS = TILE_COLS / PATCH_COLS;
    return vec2(index / PATCHES_ACROSS * PATCH_ROWS, index % PATCHES_ACROSS * PATCH_COLS);
}

fn patch_offset(result: u32, place: vec2<u32>) -> u32 { return place.x * PATCH_PITCH + (result * PATCH_COLS + place.y) / 4u; }

// `index` counts the subgroup's fragments across the patch.
fn hand_over(thread: Thread, result: u32, index: u32, sums: SumFragment) {
    let first = patch_offset(0u, vec2(fragment_row(thread, 0u), fragment_col(thread, 0u)));
    put_sums(sums, first + patch_offset(result, vec2(0u, index * ACROSS * SIDE)), PATCH_PITCH);
}

fn place_in_patch(thread: Thread, turn: u32) -> vec2<u32> {
    let taker = turn * THREADS + thread.index;
    return vec2(taker / (PATCH_COLS / 8u), taker % (PATCH_COLS / 8u) * 8u);
}

fn turn_input(tile: Tile, thread: Thread, index: u32, turn: u32) -> ResultInput {
    let place = min(patch_corner(index) + place_in_patch(thread, turn), vec2(tile.rows - 1u, (tile.cols - 1u) / 8u * 8u));
    return result_input(tile, place.x, place.y);
}

fn store_turn(tile: Tile, thread: Thread, index: u32, turn: u32, input: ResultInput) {
    let place = place_in_patch(thread, turn);
    if place.x < PATCH_ROWS && is_in_tile(tile, patch_corner(index) + place) {
        let at = patch_offset(0u, place);
        store_eight(tile, patch_corner(index) + place, Eight(
            Values(take_sums(at), take_sums(at + 1u)),
            #if operands.two_results
            Values(take_sums(at + PATCH_COLS / 4u), take_sums(at + PATCH_COLS / 4u + 1u)),
            #endif
        ), input);
    }
}

alias PatchInputs = array<ResultInput, {{ handover.turns }}>;

fn patch_inputs(tile: Tile, thread: Thread, index: u32) -> PatchInputs {
    return PatchInputs(
        #for turn in range(handover.turns)
        turn_input(tile, thread, index, {{ turn }}u),
        #endfor
    );
}

fn store_patch(tile: Tile, thread: Thread, index: u32, inputs: PatchInputs) {
    // The patch has been handed over.
    workgroupBarrier();
    #for turn in range(handover.turns)
    store_turn(tile, thread, index, {{ turn }}u, inputs[{{ turn }}]);
    #endfor
}
#for height in heights

// A patch's inputs are fetched while the patch before it is stored.
fn store_{{ height.rows }}_rows(tile: Tile, thread: Thread, results: Results{{ height.rows }}) {
    let inputs0 = patch_inputs(tile, thread, 0u);
    #for patch in height.patches

    #if not loop.last
    let inputs{{ loop.index }} = patch_inputs(tile, thread, {{ loop.index }}u);
    #endif
    // What this patch replaces has been read.
    workgroupBarrier();
    if multiplies(thread) {
        #for fragment in patch
        hand_over(thread, {{ fragment.result }}u, {{ fragment.index }}u, results.{{ rights[fragment.result] }}.f{{ fragment.row }}_{{ fragment.col }});
        #endfor
    }
    store_patch(tile, thread, {{ loop.index0 }}u, inputs{{ loop.index0 }});
    #endfor
}
#endfor
