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
#for loader in loaders if loader.form == "staged"
#set name, Loader, PANEL = loader.name, loader.name | title, loader.name | upper

const_assert THREADS % {{ PANEL }}.chunks == 0u;

fn {{ name }}_put(loader: {{ Loader }}, buffer: u32) {
    #for turn in range(loader.turns | length)
    put_turn({{ PANEL }}, loader.thread, {{ turn }}u, buffer, decode_{{ loader.format }}(loader.raw{{ turn }}));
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
