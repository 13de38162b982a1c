// The others pass through workgroup memory, as they lie in the tensor but with a spare chunk after each row, and
// wait in registers during the step before. Columns past the head size repeat the last chunk.

#set panel_chunks = tiling.step * width // 8
#set turns = (panel_chunks + threads - 1) // threads
const WIDTH_CHUNKS = {{ width // 8 }}u;
const PITCH = WIDTH_CHUNKS + 1u;
const PANEL_CHUNKS = STEP * PITCH;
const FEED_CHUNKS = {{ others | length }}u * PANEL_CHUNKS;
const STAGE_CHUNKS = {{ stage_chunks }}u;

#if by_keys
#set statistics_turns = (tiling.step // 2 + threads - 1) // threads
var<workgroup> staged_statistics: array<vec4<f32>, STEP / 2u>;

#endif
struct Feed {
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

fn fetch(walk: Walk, step: Step) -> Feed {
    var feed: Feed;
    #for other in others
    #for turn in range(turns)
    feed.{{ other }}[{{ turn }}] = load_{{ other }}({{ other }}_row(row_of_other(walk, step, moved({{ turn }}u).x)) + min(moved({{ turn }}u).y, ROW_CHUNKS - 1u));
    #endfor
    #endfor
    #if by_keys
    #for turn in range(statistics_turns)
    feed.statistics[{{ turn }}] = fetch_statistics(walk, step, 2u * (thread.index + {{ turn * threads }}u) % STEP);
    #endfor
    #endif
    return feed;
}

fn put(feed: Feed) {
    #for other in others
    #set panel = loop.index0
    #for turn in range(turns)
    {{ "if moved(" ~ turn ~ "u).x < STEP " if (turn + 1) * threads > panel_chunks else "" }}{
        stage_chunk({{ panel }}u * PANEL_CHUNKS + moved({{ turn }}u).x * PITCH + moved({{ turn }}u).y, feed.{{ other }}[{{ turn }}]);
    }
    #endfor
    #endfor
    #if by_keys
    #for turn in range(statistics_turns)
    staged_statistics[(thread.index + {{ turn * threads }}u) % (STEP / 2u)] = feed.statistics[{{ turn }}];
    #endfor
    #endif
}

// See parts/guard.wgsl.
fn guarded(feed: Feed) -> Feed {
    #if results[0].name != "o"
    // These others have been scored as they are.
    workgroupBarrier();
    #endif
    for (var index = thread.index; index < STEP * WIDTH_CHUNKS; index += THREADS) {
        #for result in results
        let {{ result.other }}_place = {{ result.other }}_at(index / WIDTH_CHUNKS, 0u) + index % WIDTH_CHUNKS;
        if has_any_sign(non_finite_signs(staged_chunk({{ result.other }}_place))) {
            has_replaced = true;
            stage_chunk({{ result.other }}_place, finite_chunk(staged_chunk({{ result.other }}_place)));
        }
        #endfor
    }
    workgroupBarrier();
    return feed;
}

fn first_feed(walk: Walk, step: Step) -> Feed { return fetch(walk, step); }
fn feed_before_walk(feed: Feed) { put(feed); }

// Loads that were carried into the loop's next turn would be awaited at its first barrier.
fn feed_before_step(walk: Walk, step: Step, next: Step) -> Feed {
    workgroupBarrier();
    return fetch(walk, next);
}

fn feed_after_step(feed: Feed) {
    workgroupBarrier();
    put(feed);
}

#for other in others
// A fragment of the others from `offset`, by its number along the columns: with its sum along those, or the others.
fn {{ other }}_at(offset: u32, col: u32) -> u32 {
    return {{ loop.index0 }}u * PANEL_CHUNKS + offset * PITCH + col * SIDE / 8u;
}

fn {{ other }}_to_score(feed: Feed, offset: u32, col: u32) -> RightFragment { return load_right_fragment({{ other }}_at(offset, col), PITCH); }
fn {{ other }}_to_weigh(feed: Feed, offset: u32, col: u32) -> RightFragment { return load_transposed_right_fragment({{ other }}_at(offset, col), PITCH); }

#endfor
#if by_keys
fn fed_statistics(feed: Feed, walk: Walk, step: Step, offset: u32) -> vec4<f32> {
    return staged_statistics[offset / 2u];
}
#endif
