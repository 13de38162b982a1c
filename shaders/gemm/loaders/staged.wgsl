// A staged loader puts its chunks into shared memory, in shared memory, from where all threads read fragments.
// Neighbouring threads take neighbouring chunks of a run, and each turn moves on by as many runs as they cover.

fn own_chunk(operand_tile: Operand, thread: Thread) -> u32 { return thread.index % operand_tile.chunks; }
fn own_run(operand_tile: Operand, thread: Thread, turn: u32) -> u32 { return first_run(operand_tile, thread) + turn * (THREADS / operand_tile.chunks); }

fn turn_count(operand_tile: Operand) -> u32 { return div_ceil(operand_tile.runs, THREADS / operand_tile.chunks); }

fn has_turn(operand_tile: Operand, thread: Thread, turn: u32) -> bool {
    return (turn + 1u) * (THREADS / operand_tile.chunks) <= operand_tile.runs || own_run(operand_tile, thread, turn) < operand_tile.runs;
}

fn staged_place(operand_tile: Operand, thread: Thread, turn: u32) -> Place {
    let along = own_chunk(operand_tile, thread) * PER_CHUNK;
    if operand_tile.is_transposed { return Place(along, own_run(operand_tile, thread, turn)); }
    return Place(line_in_run(operand_tile, own_run(operand_tile, thread, turn)), along);
}

// `buffer` is where the step's panels start in shared memory.
fn put_turn(operand_tile: Operand, thread: Thread, turn: u32, buffer: u32, chunk: vec4<u32>) {
    if has_turn(operand_tile, thread, turn) {
        put_chunk(operand_tile, buffer, own_run(operand_tile, thread, turn), own_chunk(operand_tile, thread), chunk);
    }
}
#if is_packed and tiling.fragment is undefined

// The FMA loop's stage holds f32, so weights are not rounded. A chunk of f32 is half of the decoded eight.
fn put_exact_turn(operand_tile: Operand, thread: Thread, turn: u32, buffer: u32, eight: Values) {
    let place = own_chunk(operand_tile, thread);
    let first = select(eight[0], eight[1], PER_CHUNK == 4u && place % 2u == 1u);
    if has_turn(operand_tile, thread, turn) { put_values(operand_tile, buffer, own_run(operand_tile, thread, turn), place, Values(first, eight[1])); }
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
