// A staged loader puts its chunks into the stage, in workgroup memory, from where all threads read fragments.
// Neighbouring threads take neighbouring chunks of a run, and each turn moves on by as many runs as they cover.

fn own_chunk(panel: Panel, thread: Thread) -> u32 { return thread.index % panel.chunks; }
fn own_run(panel: Panel, thread: Thread, turn: u32) -> u32 { return first_run(panel, thread) + turn * (THREADS / panel.chunks); }

fn turn_count(panel: Panel) -> u32 { return div_ceil(panel.runs, THREADS / panel.chunks); }

fn has_turn(panel: Panel, thread: Thread, turn: u32) -> bool {
    return (turn + 1u) * (THREADS / panel.chunks) <= panel.runs || own_run(panel, thread, turn) < panel.runs;
}

fn staged_place(panel: Panel, thread: Thread, turn: u32) -> Place {
    let along = own_chunk(panel, thread) * PER_CHUNK;
    if panel.is_transposed { return Place(along, own_run(panel, thread, turn)); }
    return Place(line_in_run(panel, own_run(panel, thread, turn)), along);
}

// `buffer` is where the step's panels start in the stage.
fn put_turn(panel: Panel, thread: Thread, turn: u32, buffer: u32, chunk: vec4<u32>) {
    if has_turn(panel, thread, turn) {
        put_chunk(panel, buffer, own_run(panel, thread, turn), own_chunk(panel, thread), chunk);
    }
}
#if is_packed and tiling.fragment is undefined

// The FMA loop's stage holds f32, so weights are not rounded. A chunk of f32 is half of the decoded eight.
fn put_exact_turn(panel: Panel, thread: Thread, turn: u32, buffer: u32, eight: Values) {
    let place = own_chunk(panel, thread);
    let first = select(eight[0], eight[1], PER_CHUNK == 4u && place % 2u == 1u);
    if has_turn(panel, thread, turn) { put_values(panel, buffer, own_run(panel, thread, turn), place, Values(first, eight[1])); }
}
#endif
#for loader in loaders if loader.form == "staged"
#set name, Loader, PANEL = loader.name, loader.name | title, loader.name | upper

const_assert THREADS % {{ PANEL }}.chunks == 0u;

fn {{ name }}_put(loader: {{ Loader }}, buffer: u32) {
    #for turn in range(loader.turns | length)
    #if loader.is_left and operands.widens_left
    put_turn({{ PANEL }}, loader.thread, {{ turn }}u, buffer, widen_left(loader.raw{{ turn }}));
    #elif loader.format == "plain"
    put_turn({{ PANEL }}, loader.thread, {{ turn }}u, buffer, loader.raw{{ turn }});
    #elif tiling.fragment is defined
    put_turn({{ PANEL }}, loader.thread, {{ turn }}u, buffer, decode_{{ loader.operand }}(loader.raw{{ turn }}, 0u));
    #else
    put_exact_turn({{ PANEL }}, loader.thread, {{ turn }}u, buffer, exact_{{ loader.operand }}(loader.raw{{ turn }}, 0u));
    #endif
    #endfor
}

// The fragments that start at `k` within the step.
fn {{ name }}_read(thread: Thread, buffer: u32, k: u32) -> {{ loader.strip.name }} {
    return {{ loader.strip.name }}(
        #for index in range(loader.strip.fragments)
        read_{{ loader.strip.side }}({{ PANEL }}, thread, buffer, {{ index }}u, k),
        #endfor
    );
}
#endfor
