// Adds the products of one leg of the direct loaders: from the fetched chunks, or from fragments held since.
#if heights[0].fetches_ahead and not is_packed

struct HeldLeg {
    #for loader in heights[0].direct.loaders
    {{ loader.operand }}0: {{ loader.strip.name }},
    {{ loader.operand }}1: {{ loader.strip.name }},
    #endfor
}

fn hold_leg(crew: Direct) -> HeldLeg {
    return HeldLeg(
        #for loader in heights[0].direct.loaders
        {{ loader.name }}_read(crew.{{ loader.operand }}, 0u, false),
        {{ loader.name }}_read(crew.{{ loader.operand }}, 0u, true),
        #endfor
    );
}
#endif
#for height in heights
#set rows, left, chunks = height.rows, height.staged.loaders[0].name, height.direct.loaders[0].turn_chunks

#if height.fetches_ahead and not is_packed
fn add_held_{{ rows }}_rows(before: Results{{ rows }}, held: HeldLeg, thread: Thread, buffer: u32, leg: u32) -> Results{{ rows }} {
#else
fn add_leg_{{ rows }}_rows(before: Results{{ rows }}, crew: {{ height.direct.name | title }}, thread: Thread, buffer: u32, leg: u32) -> Results{{ rows }} {
#endif
    var results = before;
    #for chunk in range(chunks)
    #for is_second in [false, true]
    results = add_{{ rows }}_rows(results, Factors{{ rows }}(
        {{ left }}_read(thread, buffer, leg * {{ chunks }}u * QUAD_DEPTH + {{ 2 * chunk + (is_second | int) }}u * SIDE),
        #for loader in height.direct.loaders
        #if height.fetches_ahead and not is_packed
        held.{{ loader.operand }}{{ is_second | int }},
        #else
        {{ loader.name }}_read(crew.{{ loader.operand }}, {{ chunk }}u, {{ is_second | lower }}),
        #endif
        #endfor
    ));
    #endfor
    #endfor
    return results;
}
#endfor
