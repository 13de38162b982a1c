// The driver of a product whose right operand is loaded directly. The left one is staged in two buffers, one
// being filled while the other is read, so a step has one barrier.
//
// The last step is taken first. Only it can be ragged, so the loop has no mask and no branch.

const BUFFER_CHUNKS = SMEM_CHUNKS / 2u;

fn last_step(steps: u32, depth: u32) -> Step { return step_at(steps - 1u, depth); }

// The step that is taken after `taken` others. Past the end it repeats the one before, which is in the cache.
fn later_step(taken: u32, steps: u32, depth: u32) -> Step {
    return step_at(min(taken, max(steps - 1u, 1u)) - 1u, depth);
}
#for block_m in block_ms
#set rows, staged, direct = block_m.rows, block_m.staged.name, block_m.direct.name

fn sum_{{ rows }}_rows(tile: Tile, thread: Thread) -> Results{{ rows }} {
    const BLOCK_K = {{ block_m.depth }}u;
    const_assert BLOCK_K % (2u * QUAD_DEPTH) == 0u;
    var results = Results{{ rows }}();
    let steps = step_count(tile, BLOCK_K);
    if steps == 0u { return results; }

    let first = last_step(steps, BLOCK_K);
    var left = {{ staged }}_fetch({{ staged }}_begin(tile, thread), tile, first);
    let right = {{ direct }}_begin(tile, thread);
    #for slice in range(block_m.slices)
    var slice{{ slice }} = {{ direct }}_fetch(right, tile, slice_of(first, {{ slice }}u));
    #endfor
    if is_ragged(tile, first, BLOCK_K) {
        left = {{ staged }}_mask(left, tile, first);
        #for slice in range(block_m.slices)
        slice{{ slice }} = {{ direct }}_mask(slice{{ slice }}, tile, slice_of(first, {{ slice }}u));
        #endfor
    }
    {{ staged }}_put(left, 0u);
    left = {{ staged }}_fetch(left, tile, later_step(1u, steps, BLOCK_K));

    var buffer = 0u;
    #if block_m.fetches_ahead and is_packed
    // A step is one leg, of few words. They are held for a whole step, wherever the compiler puts their loads.
    var held = slice0;
    slice0 = {{ direct }}_fetch(slice0, tile, later_step(1u, steps, BLOCK_K));
    for (var taken = 1u; taken <= steps; taken++) {
        // This buffer has been filled, and the other one has been read.
        workgroupBarrier();
        let next = later_step(taken + 1u, steps, BLOCK_K);
        {{ staged }}_put(left, BUFFER_CHUNKS - buffer);
        left = {{ staged }}_fetch(left, tile, next);
        results = add_slice_{{ rows }}_rows(results, held, thread, buffer, 0u);
        held = slice0;
        slice0 = {{ direct }}_fetch(slice0, tile, next);
        buffer = BUFFER_CHUNKS - buffer;
    }
    #elif block_m.fetches_ahead
    // A short tile has registers for two steps, so the next one's loads are in flight for all of this one.
    #for slice in range(block_m.slices)
    var held{{ slice }} = hold_slice(slice{{ slice }});
    slice{{ slice }} = {{ direct }}_fetch(slice{{ slice }}, tile, slice_of(later_step(1u, steps, BLOCK_K), {{ slice }}u));
    #endfor
    for (var taken = 1u; ; taken++) {
        // This buffer has been filled, and the other one has been read.
        workgroupBarrier();
        #for slice in range(block_m.slices)
        results = add_held_{{ rows }}_rows(results, held{{ slice }}, thread, buffer, {{ slice }}u);
        #endfor
        if taken == steps { break; }
        buffer = BUFFER_CHUNKS - buffer;
        {{ staged }}_put(left, buffer);
        let next = later_step(taken + 1u, steps, BLOCK_K);
        left = {{ staged }}_fetch(left, tile, next);
        #for slice in range(block_m.slices)
        held{{ slice }} = hold_slice(slice{{ slice }});
        slice{{ slice }} = {{ direct }}_fetch(slice{{ slice }}, tile, slice_of(next, {{ slice }}u));
        #endfor
    }
    #else
    for (var taken = 1u; taken <= steps; taken++) {
        // This buffer has been filled, and the other one has been read.
        workgroupBarrier();
        {{ staged }}_put(left, BUFFER_CHUNKS - buffer);
        left = {{ staged }}_fetch(left, tile, later_step(taken + 1u, steps, BLOCK_K));
        let next = later_step(taken, steps, BLOCK_K);
        #for slice in range(block_m.slices)
        results = add_slice_{{ rows }}_rows(results, slice{{ slice }}, thread, buffer, {{ slice }}u);
        slice{{ slice }} = {{ direct }}_fetch(slice{{ slice }}, tile, slice_of(next, {{ slice }}u));
        #endfor
        buffer = BUFFER_CHUNKS - buffer;
    }
    #endif
    return results;
}

fn multiply_{{ rows }}_rows(tile: Tile, thread: Thread) {
    #if block_m.copies > 1
    // A copy of the loop for each piece. With a variable piece, each load would look its binding up anew.
    var results: Results{{ rows }};
    switch tile.piece {
        default: { results = sum_{{ rows }}_rows(in_piece(tile, 0u), thread); }
        #for piece in range(1, block_m.copies)
        case {{ piece }}u: { results = sum_{{ rows }}_rows(in_piece(tile, {{ piece }}u), thread); }
        #endfor
    }
    store_{{ rows }}_rows(tile, thread, results);
    #else
    store_{{ rows }}_rows(tile, thread, sum_{{ rows }}_rows(tile, thread));
    #endif
}
#endfor
