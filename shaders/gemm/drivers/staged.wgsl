// The driver of a product whose operands are all staged. Shared memory holds one step.
//
// The fetch ends the loop's body, under no branch, and its registers are only read, once: masks act on shared memory.
// Otherwise NVIDIA's compiler moves the loads down to their use, or copies their results and so waits for them.
#if not unrolls_masks

fn mask_panel(operand_tile: Operand, thread: Thread, tile: Tile, step: Step) {
    for (var turn = 0u; turn < turn_count(operand_tile) && has_turn(operand_tile, thread, turn); turn++) { mask_turn(operand_tile, thread, turn, tile, step); }
}
#endif
#for block_m in block_ms
#set rows, staged = block_m.rows, block_m.staged.name

fn stage_{{ rows }}_rows(loader_set: {{ staged | title }}, tile: Tile, step: Step) {
    {{ staged }}_put(loader_set, 0u);
    if is_ragged(tile, step, {{ block_m.depth }}u) {
        #for loader in block_m.staged.loaders
        #if unrolls_masks
        // A driver with a loop budget would charge every step for a loop here.
        #for turn in range(loader.turns | length)
        if has_turn({{ loader.name | upper }}, loader_set.left.thread, {{ turn }}u) { mask_turn({{ loader.name | upper }}, loader_set.left.thread, {{ turn }}u, tile, step); }
        #endfor
        #else
        mask_panel({{ loader.name | upper }}, loader_set.left.thread, tile, step);
        #endif
        #endfor
    }
}

fn multiply_{{ rows }}_rows(tile: Tile, thread: Thread) {
    const BLOCK_K = {{ block_m.depth }}u;
    let steps = step_count(tile, BLOCK_K);
    var results = Results{{ rows }}();
    #if PROMOTION_TRIPS
    var totals = Results{{ rows }}();
    #endif
    if steps > 0u {
        var loader_set = {{ staged }}_fetch({{ staged }}_begin(tile, thread), tile, step_at(0u, BLOCK_K));
        stage_{{ rows }}_rows(loader_set, tile, step_at(0u, BLOCK_K));
        loader_set = {{ staged }}_fetch(loader_set, tile, step_at(1u, BLOCK_K));
        #if tiling.staging == "holding"
        // A step's last factors are multiplied while the next step's first are read.
        var held = Factors{{ rows }}();
        #endif
        for (var next = 1u; ; next++) {
            // A step is staged, and the next one's loads are in flight while it is multiplied.
            workgroupBarrier();
            if multiplies(thread) {
                #if tiling.staging == "holding"
                #for k in range(0, block_m.depth, side)
                let factors{{ k }} = read_{{ rows }}_rows(thread, {{ k }}u);
                results = add_{{ rows }}_rows(results, held);
                held = factors{{ k }};
                #endfor
                #else
                #for k in range(0, block_m.depth, side)
                results = add_{{ rows }}_rows(results, read_{{ rows }}_rows(thread, {{ k }}u));
                #endfor
                #endif
            }
            #if PROMOTION_TRIPS
            if next % {{ PROMOTION_TRIPS }}u == 0u || next == steps { results = carry_{{ rows }}_rows(&totals, results); }
            #endif
            if next == steps { break; }
            // Its fragments have been read.
            workgroupBarrier();
            stage_{{ rows }}_rows(loader_set, tile, step_at(next, BLOCK_K));
            loader_set = {{ staged }}_fetch(loader_set, tile, step_at(next + 1u, BLOCK_K));
        }
        #if tiling.staging == "holding"
        if multiplies(thread) { results = add_{{ rows }}_rows(results, held); }
        #endif
    }
    store_{{ rows }}_rows(tile, thread, {{ "totals" if PROMOTION_TRIPS else "results" }});
}
#endfor
