// The driver of a product whose right operand is loaded directly. The left one is staged in two buffers, one
// being filled while the other is read, so a step has one barrier.
//
// The last step is taken first. Only it can be ragged, so the loop has no mask and no branch.

const BUFFER_CHUNKS = STAGE_CHUNKS / 2u;

fn last_step(steps: u32, depth: u32) -> Step { return step_at(steps - 1u, depth); }

// The step that is taken after `taken` others. Past the end it repeats the one before, which is in the cache.
fn later_step(taken: u32, steps: u32, depth: u32) -> Step {
    return step_at(min(taken, max(steps - 1u, 1u)) - 1u, depth);
}
#for height in heights
#set rows, staged, direct = height.rows, height.staged.name, height.direct.name

fn sum_{{ rows }}_rows(tile: Tile, thread: Thread) -> Results{{ rows }} {
    const DEPTH = {{ height.depth }}u;
    const_assert DEPTH % (2u * QUAD_DEPTH) == 0u;
    var results = Results{{ rows }}();
    let steps = step_count(tile, DEPTH);
    if steps == 0u { return results; }

    let first = last_step(steps, DEPTH);
    var left = {{ staged }}_fetch({{ staged }}_begin(tile, thread), tile, first);
    let right = {{ direct }}_begin(tile, thread);
    #for leg in range(height.legs)
    var leg{{ leg }} = {{ direct }}_fetch(right, tile, leg_of(first, {{ leg }}u));
    #endfor
    if is_ragged(tile, first, DEPTH) {
        left = {{ staged }}_mask(left, tile, first);
        #for leg in range(height.legs)
        leg{{ leg }} = {{ direct }}_mask(leg{{ leg }}, tile, leg_of(first, {{ leg }}u));
        #endfor
    }
    {{ staged }}_put(left, 0u);
    left = {{ staged }}_fetch(left, tile, later_step(1u, steps, DEPTH));

    var buffer = 0u;
    #if height.fetches_ahead and is_packed
    // A step is one leg, of few words. They are held for a whole step, wherever the compiler puts their loads.
    var held = leg0;
    leg0 = {{ direct }}_fetch(leg0, tile, later_step(1u, steps, DEPTH));
    for (var taken = 1u; taken <= steps; taken++) {
        // This buffer has been filled, and the other one has been read.
        workgroupBarrier();
        let next = later_step(taken + 1u, steps, DEPTH);
        {{ staged }}_put(left, BUFFER_CHUNKS - buffer);
        left = {{ staged }}_fetch(left, tile, next);
        results = add_leg_{{ rows }}_rows(results, held, thread, buffer, 0u);
        held = leg0;
        leg0 = {{ direct }}_fetch(leg0, tile, next);
        buffer = BUFFER_CHUNKS - buffer;
    }
    #elif height.fetches_ahead
    // A short tile has registers for two steps, so the next one's loads are in flight for all of this one.
    #for leg in range(height.legs)
    var held{{ leg }} = hold_leg(leg{{ leg }});
    leg{{ leg }} = {{ direct }}_fetch(leg{{ leg }}, tile, leg_of(later_step(1u, steps, DEPTH), {{ leg }}u));
    #endfor
    for (var taken = 1u; ; taken++) {
        // This buffer has been filled, and the other one has been read.
        workgroupBarrier();
        #for leg in range(height.legs)
        results = add_held_{{ rows }}_rows(results, held{{ leg }}, thread, buffer, {{ leg }}u);
        #endfor
        if taken == steps { break; }
        buffer = BUFFER_CHUNKS - buffer;
        {{ staged }}_put(left, buffer);
        let next = later_step(taken + 1u, steps, DEPTH);
        left = {{ staged }}_fetch(left, tile, next);
        #for leg in range(height.legs)
        held{{ leg }} = hold_leg(leg{{ leg }});
        leg{{ leg }} = {{ direct }}_fetch(leg{{ leg }}, tile, leg_of(next, {{ leg }}u));
        #endfor
    }
    #else
    for (var taken = 1u; taken <= steps; taken++) {
        // This buffer has been filled, and the other one has been read.
        workgroupBarrier();
        {{ staged }}_put(left, BUFFER_CHUNKS - buffer);
        left = {{ staged }}_fetch(left, tile, later_step(taken + 1u, steps, DEPTH));
        let next = later_step(taken, steps, DEPTH);
        #for leg in range(height.legs)
        results = add_leg_{{ rows }}_rows(results, leg{{ leg }}, thread, buffer, {{ leg }}u);
        leg{{ leg }} = {{ direct }}_fetch(leg{{ leg }}, tile, leg_of(next, {{ leg }}u));
        #endfor
        buffer = BUFFER_CHUNKS - buffer;
    }
    #endif
    return results;
}

fn multiply_{{ rows }}_rows(tile: Tile, thread: Thread) {
    #if height.copies > 1
    // A copy of the loop for each piece. With a variable piece, each load would look its binding up anew.
    var results: Results{{ rows }};
    switch tile.piece {
        default: { results = sum_{{ rows }}_rows(in_piece(tile, 0u), thread); }
        #for piece in range(1, height.copies)
        case {{ piece }}u: { results = sum_{{ rows }}_rows(in_piece(tile, {{ piece }}u), thread); }
        #endfor
    }
    store_{{ rows }}_rows(tile, thread, results);
    #else
    store_{{ rows }}_rows(tile, thread, sum_{{ rows }}_rows(tile, thread));
    #endif
}
#endfor
