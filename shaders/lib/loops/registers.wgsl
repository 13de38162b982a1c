// The loop in which both operands go straight into fragments. It has no barrier, so teams may differ in their steps.
// Either operand may be prefetched a step ahead, at the cost of its registers. On an H200, the smem loop takes up to 2.3 times
// as long for small block-sparse products.

fn add_step(before: Accumulators, left: LeftLoader, right: RightLoader) -> Accumulators {
    var acc = before;
    @unroll for (var k = 0u; k < BLOCK_K; k += MMA_SIZE) { multiply_slice(&acc, left, right, k); }
    return acc;
}

fn lefts_of(tile: Tile, step: Step) -> LeftLoader { return left_load(0u, tile, step, Place()); }
fn rights_of(tile: Tile, step: Step) -> RightLoader { return right_load(0u, tile, step, Place(first_col(), 0u)); }

fn sum_tile(tile: Tile, first: Step) -> Accumulators {
    var acc = Accumulators();
    #if PROMOTION_TRIPS
    var totals = Accumulators();
    var trips = 0u;
    #endif
    var step = first;
    #if PREFETCHES_LEFT or PREFETCHES_RIGHT
    // Operands stay words until they are multiplied: NVIDIA's compiler takes a fragment apart to carry it into the next trip.
    var left = LeftLoader();
    var right = RightLoader();
    var next_left = LeftLoader();
    var next_right = RightLoader();
    if PREFETCHES_LEFT { next_left = lefts_of(tile, step); }
    if PREFETCHES_RIGHT { next_right = rights_of(tile, step); }
    var next = next_step(step);
    var has_operands = false;
    // The loads end the loop's body, or NVIDIA's compiler would move them down to their use.
    loop {
        if has_operands {
            if !PREFETCHES_LEFT { left = left_unshuffled(left); }
            if !PREFETCHES_RIGHT { right = right_unshuffled(right); }
            acc = add_step(acc, left, right);
            #if PROMOTION_TRIPS
            trips++;
            if is_promotion_due(trips) { promote_tile(&totals, &acc); }
            #endif
        }
        has_operands = is_step(step);
        if !has_operands { break; }
        if !PREFETCHES_LEFT { left = lefts_of(tile, step); }
        if !PREFETCHES_RIGHT { right = rights_of(tile, step); }
        step = next;
        next = next_step(step);
        if PREFETCHES_LEFT {
            left = left_unshuffled(next_left);
            next_left = lefts_of(tile, step);
        }
        if PREFETCHES_RIGHT {
            right = right_unshuffled(next_right);
            next_right = rights_of(tile, step);
        }
    }
    #else
    // The loop above would serve too, but on an H200 it takes up to 6% longer for small products in f32.
    while is_step(step) {
        let next = next_step(step);
        let left = lefts_of(tile, step);
        let right = rights_of(tile, step);
        let added = add_step(acc, left_unshuffled(left), right_unshuffled(right));
        // The test is needless. With it, NVIDIA's compiler makes a faster FMA loop and a slower matrix loop.
        if USES_MATRICES || is_step(step) { acc = added; }
        #if PROMOTION_TRIPS
        trips++;
        if is_promotion_due(trips) { promote_tile(&totals, &acc); }
        #endif
        step = next;
    }
    #endif
    #if PROMOTION_TRIPS
    promote_tile(&totals, &acc);
    acc = totals;
    #endif
    return acc;
}
