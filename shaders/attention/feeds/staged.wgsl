// The others pass through shared memory, as they lie in the tensor but with a spare chunk after each row, and
// wait in registers during the step before. Columns past the head size repeat the last chunk.

#set panel_chunks = tiling.step * width // 8
#set turns = (panel_chunks + threads - 1) // threads
const WIDTH_CHUNKS = {{ width // 8 }}u;
const PITCH = WIDTH_CHUNKS + 1u;
const PANEL_CHUNKS = BLOCK_N * PITCH;
const FEED_CHUNKS = {{ others | length }}u * PANEL_CHUNKS;
const SMEM_CHUNKS = {{ smem_chunks }}u;

#if by_keys
#set statistics_turns = (tiling.step // 2 + threads - 1) // threads
var<workgroup> staged_statistics: array<vec4<f32>, BLOCK_N / 2u>;

#endif
struct Loaded {
    #for other in others
    {{ other }}: array<vec4<u32>, {{ turns }}>,
    #endfor
    #if by_keys
    statistics: array<vec4<f32>, {{ statistics_turns }}>,
    #endif
}

// The offset and the chunk that the thread moves in a turn.
fn moved(turn: u32) -> vec2<u32> {
    if THREADS % WIDTH_CHUNKS == 0u {
        return vec2(thread.index / WIDTH_CHUNKS + turn * (THREADS / WIDTH_CHUNKS), thread.index % WIDTH_CHUNKS);
    }
    let index = thread.index + turn * THREADS;
    return vec2(index / WIDTH_CHUNKS, index % WIDTH_CHUNKS);
}

fn fetch(work: Work, step: Step) -> Loaded {
    var loaded: Loaded;
    #for other in others
    #for turn in range(turns)
    loaded.{{ other }}[{{ turn }}] = load_{{ other }}({{ other }}_row(col_tensor_row(work, step, moved({{ turn }}u).x)) + min(moved({{ turn }}u).y, ROW_CHUNKS - 1u));
    #endfor
    #endfor
    #if by_keys
    #for turn in range(statistics_turns)
    loaded.statistics[{{ turn }}] = fetch_statistics(work, step, 2u * (thread.index + {{ turn * threads }}u) % BLOCK_N);
    #endfor
    #endif
    return loaded;
}

fn put(loaded: Loaded) {
    #for other in others
    #set panel = loop.index0
    #for turn in range(turns)
    {{ "if moved(" ~ turn ~ "u).x < BLOCK_N " if (turn + 1) * threads > panel_chunks else "" }}{
        set_smem_chunk({{ panel }}u * PANEL_CHUNKS + moved({{ turn }}u).x * PITCH + moved({{ turn }}u).y, loaded.{{ other }}[{{ turn }}]);
    }
    #endfor
    #endfor
    #if by_keys
    #for turn in range(statistics_turns)
    staged_statistics[(thread.index + {{ turn * threads }}u) % (BLOCK_N / 2u)] = loaded.statistics[{{ turn }}];
    #endfor
    #endif
}

// See parts/guard.wgsl.
fn guarded(loaded: Loaded) -> Loaded {
    #if results[0].name != "o"
    // These others have been scored as they are.
    workgroupBarrier();
    #endif
    for (var index = thread.index; index < BLOCK_N * WIDTH_CHUNKS; index += THREADS) {
        #for result in results
        let {{ result.other }}_place = {{ result.other }}_at(index / WIDTH_CHUNKS, 0u) + index % WIDTH_CHUNKS;
        if has_any_sign(non_finite_signs(smem_chunk({{ result.other }}_place))) {
            has_replaced = true;
            set_smem_chunk({{ result.other }}_place, finite_chunk(smem_chunk({{ result.other }}_place)));
        }
        #endfor
    }
    workgroupBarrier();
    return loaded;
}

fn first_feed(work: Work, step: Step) -> Loaded { return fetch(work, step); }
fn feed_before_walk(loaded: Loaded) { put(loaded); }

// Loads that were carried into the loop's next turn would be awaited at its first barrier.
fn feed_before_step(work: Work, step: Step, next: Step) -> Loaded {
    workgroupBarrier();
    return fetch(work, next);
}

fn feed_after_step(loaded: Loaded) {
    workgroupBarrier();
    put(loaded);
}

#for other in others
// A fragment of the others from `offset`, by its number along the columns: with its sum along those, or the others.
fn {{ other }}_at(offset: u32, col: u32) -> u32 {
    return {{ loop.index0 }}u * PANEL_CHUNKS + offset * PITCH + col * MMA_SIZE / 8u;
}

fn {{ other }}_to_score(loaded: Loaded, offset: u32, col: u32) -> RightFragment { return load_right_fragment({{ other }}_at(offset, col), PITCH); }
fn {{ other }}_to_weigh(loaded: Loaded, offset: u32, col: u32) -> RightFragment { return load_transposed_right_fragment({{ other }}_at(offset, col), PITCH); }

#endfor
#if by_keys
fn fed_statistics(loaded: Loaded, work: Work, step: Step, offset: u32) -> vec4<f32> {
    return staged_statistics[offset / 2u];
}
#endif
