// The driver of a product whose operands are all staged. The stage holds one step.
//
// The fetch ends the loop's body, under no branch, and its registers are only read, once: masks act on the stage.
// Otherwise NVIDIA's compiler moves the loads down to their use, or copies their results and so waits for them.
#if not unrolls_masks

fn mask_panel(panel: Panel, thread: Thread, tile: Tile, step: Step) {
    for (var turn = 0u; turn < turn_count(panel) && has_turn(panel, thread, turn); turn++) { mask_turn(panel, thread, turn, tile, step); }
}
#endif
#for height in heights
#set rows, staged = height.rows, height.staged.name

fn stage_{{ rows }}_rows(crew: {{ staged | title }}, tile: Tile, step: Step) {
    {{ staged }}_put(crew, 0u);
    if is_ragged(tile, step, {{ height.depth }}u) {
        #for loader in height.staged.loaders
        #if unrolls_masks
        // A driver with a loop budget would charge every step for a loop here.
        #for turn in range(loader.turns | length)
        if has_turn({{ loader.name | upper }}, crew.left.thread, {{ turn }}u) { mask_turn({{ loader.name | upper }}, crew.left.thread, {{ turn }}u, tile, step); }
        #endfor
        #else
        mask_panel({{ loader.name | upper }}, crew.left.thread, tile, step);
        #endif
        #endfor
    }
}

fn multiply_{{ rows }}_rows(tile: Tile, thread: Thread) {
    const DEPTH = {{ height.depth }}u;
    let steps = step_count(tile, DEPTH);
    var results = Results{{ rows }}();
    #if carries
    var totals = Results{{ rows }}();
    #endif
    if steps > 0u {
        var crew = {{ staged }}_fetch({{ staged }}_begin(tile, thread), tile, step_at(0u, DEPTH));
        stage_{{ rows }}_rows(crew, tile, step_at(0u, DEPTH));
        crew = {{ staged }}_fetch(crew, tile, step_at(1u, DEPTH));
        #if tiling.staging == "holding"
        // A step's last factors are multiplied while the next step's first are read.
        var held = Factors{{ rows }}();
        #endif
        for (var next = 1u; ; next++) {
            // A step is staged, and the next one's loads are in flight while it is multiplied.
            workgroupBarrier();
            if multiplies(thread) {
                #if tiling.staging == "holding"
                #for k in range(0, height.depth, side)
                let factors{{ k }} = read_{{ rows }}_rows(thread, {{ k }}u);
                results = add_{{ rows }}_rows(results, held);
                held = factors{{ k }};
                #endfor
                #else
                #for k in range(0, height.depth, side)
                results = add_{{ rows }}_rows(results, read_{{ rows }}_rows(thread, {{ k }}u));
                #endfor
                #endif
            }
            #if carries
            if next % {{ carries.trips }}u == 0u || next == steps { results = carry_{{ rows }}_rows(&totals, results); }
            #endif
            if next == steps { break; }
            // Its fragments have been read.
            workgroupBarrier();
            stage_{{ rows }}_rows(crew, tile, step_at(next, DEPTH));
            crew = {{ staged }}_fetch(crew, tile, step_at(next + 1u, DEPTH));
        }
        #if tiling.staging == "holding"
        if multiplies(thread) { results = add_{{ rows }}_rows(results, held); }
        #endif
    }
    store_{{ rows }}_rows(tile, thread, {{ "totals" if carries else "results" }});
}
#endfor
