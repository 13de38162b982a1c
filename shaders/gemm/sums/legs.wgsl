// Adds the two products of one leg of the direct loaders: from the fetched chunks, or from fragments held since.
#set direct = heights[0].direct.loaders
#if heights[0].fetches_ahead

struct HeldLeg {
    #for loader in direct
    {{ loader.operand }}0: {{ loader.strip.name }},
    {{ loader.operand }}1: {{ loader.strip.name }},
    #endfor
}

fn hold_leg(crew: Direct) -> HeldLeg {
    return HeldLeg(
        #for loader in direct
        {{ loader.name }}_read(crew.{{ loader.operand }}, false),
        {{ loader.name }}_read(crew.{{ loader.operand }}, true),
        #endfor
    );
}
#endif
#for height in heights
#set rows, left = height.rows, height.staged.loaders[0].name

#if height.fetches_ahead
fn add_held_{{ rows }}_rows(before: Results{{ rows }}, held: HeldLeg, thread: Thread, buffer: u32, leg: u32) -> Results{{ rows }} {
#else
fn add_leg_{{ rows }}_rows(before: Results{{ rows }}, crew: Direct, thread: Thread, buffer: u32, leg: u32) -> Results{{ rows }} {
#endif
    var results = before;
    #for is_second in [false, true]
    results = add_{{ rows }}_rows(results, Factors{{ rows }}(
        {{ left }}_read(thread, buffer, leg * LEG_DEPTH + {{ is_second | int }}u * SIDE),
        #for loader in direct
        #if height.fetches_ahead
        held.{{ loader.operand }}{{ is_second | int }},
        #else
        {{ loader.name }}_read(crew.{{ loader.operand }}, {{ is_second | lower }}),
        #endif
        #endfor
    ));
    #endfor
    return results;
}
#endfor
