// Adds the products of one leg of the direct loaders: from the fetched chunks, or from fragments held since.
#if block_ms[0].fetches_ahead and not is_packed

struct HeldSlice {
    #for loader in block_ms[0].direct.loaders
    {{ loader.operand }}0: {{ loader.strip.name }},
    {{ loader.operand }}1: {{ loader.strip.name }},
    #endfor
}

fn hold_slice(loader_set: Direct) -> HeldSlice {
    return HeldSlice(
        #for loader in block_ms[0].direct.loaders
        {{ loader.name }}_read(loader_set.{{ loader.operand }}, 0u, false),
        {{ loader.name }}_read(loader_set.{{ loader.operand }}, 0u, true),
        #endfor
    );
}
#endif
#for block_m in block_ms
#set rows, left, chunks = block_m.rows, block_m.staged.loaders[0].name, block_m.direct.loaders[0].turn_chunks

#if block_m.fetches_ahead and not is_packed
fn add_held_{{ rows }}_rows(before: Results{{ rows }}, held: HeldSlice, thread: Thread, buffer: u32, slice: u32) -> Results{{ rows }} {
#else
fn add_slice_{{ rows }}_rows(before: Results{{ rows }}, loader_set: {{ block_m.direct.name | title }}, thread: Thread, buffer: u32, slice: u32) -> Results{{ rows }} {
#endif
    var results = before;
    #for chunk in range(chunks)
    #for is_second in [false, true]
    results = add_{{ rows }}_rows(results, Factors{{ rows }}(
        {{ left }}_read(thread, buffer, slice * {{ chunks }}u * QUAD_DEPTH + {{ 2 * chunk + (is_second | int) }}u * MMA_SIZE),
        #for loader in block_m.direct.loaders
        #if block_m.fetches_ahead and not is_packed
        held.{{ loader.operand }}{{ is_second | int }},
        #else
        {{ loader.name }}_read(loader_set.{{ loader.operand }}, {{ chunk }}u, {{ is_second | lower }}),
        #endif
        #endfor
    ));
    #endfor
    #endfor
    return results;
}
#endfor
