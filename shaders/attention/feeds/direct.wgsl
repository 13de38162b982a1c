// A subgroup loads the keys and values straight into its fragments, for a tile too small to repay a stage. A lane
// takes whole chunks, which permutes the columns. Nothing is fetched ahead: more subgroups hide the wait better.

#set groups, spans = (head_size + 31) // 32, width // 64

// For each 16 others: a lane's two lines by each 32 columns, or four places by each 64 columns. Eight
// neighbouring lanes load one place, and shuffle it later; four places would take the cache four times as long.
alias ToScore = array<array<array<vec4<u32>, {{ groups }}>, 2>, QUADS>;
alias ToWeigh = array<array<array<vec4<u32>, {{ spans }}>, 4>, QUADS>;

struct Loaded {
    #for scoring in scorings
    {{ scoring.other }}_to_score: ToScore,
    #endfor
    #for result in results
    {{ result.other }}_to_weigh: ToWeigh,
    #endfor
}

fn first_feed(work: Work, step: Step) -> Loaded { return Loaded(); }
fn feed_before_walk(loaded: Loaded) {}
fn feed_before_step(work: Work, step: Step, next: Step) -> Loaded { return fetch_to_weigh(fetch_to_score(work, step), work, step); }
fn feed_after_step(loaded: Loaded) {}

// See parts/guard.wgsl.
fn guarded(before: Loaded) -> Loaded {
    var loaded = before;
    var signs = vec4(0u);
    #for result in results
    #for quad in range(quads)
    #for place in range(4)
    #for span in range(spans)
    #set chunk = "loaded." ~ result.other ~ "_to_weigh[" ~ quad ~ "][" ~ place ~ "][" ~ span ~ "]"
    signs |= non_finite_signs({{ chunk }});
    {{ chunk }} = finite_chunk({{ chunk }});
    #endfor
    #endfor
    #endfor
    #endfor
    has_replaced |= has_any_sign(signs);
    return loaded;
}

fn fetch_to_score(work: Work, step: Step) -> Loaded {
    var loaded: Loaded;
    #for quad in range(quads)
    #for line in range(2)
    {
        let row = col_tensor_row(work, step, {{ 16 * quad + 8 * line }}u + thread.lane / 4u % 8u);
        #for scoring in scorings
        #for group in range(groups)
        #set chunk = 4 * group ~ "u + thread.lane % 4u"
        loaded.{{ scoring.other }}_to_score[{{ quad }}][{{ line }}][{{ group }}] = load_{{ scoring.other }}({{ scoring.other }}_row(row) + {{ chunk if 32 * group + 32 <= head_size else "min(" ~ chunk ~ ", ROW_CHUNKS - 1u)" }});
        #endfor
        #endfor
    }
    #endfor
    #endfor
    return loaded;
}

fn fetch_to_weigh(before: Loaded, work: Work, step: Step) -> Loaded {
    var loaded = before;
    #for quad in range(quads)
    #for place in range(4)
    {
        let row = col_tensor_row(work, step, {{ 16 * quad }}u + thread.lane / 8u % 4u * 2u + QUAD_PLACES[{{ place }}]);
        #for result in results
        #for span in range(spans)
        #set chunk = 8 * span ~ "u + thread.lane % 8u"
        loaded.{{ result.other }}_to_weigh[{{ quad }}][{{ place }}][{{ span }}] = load_{{ result.other }}({{ result.other }}_row(row) + {{ chunk if 64 * span + 64 <= head_size else "min(" ~ chunk ~ ", ROW_CHUNKS - 1u)" }});
        #endfor
        #endfor
    }
    #endfor
    #endfor
    return loaded;
}

#for scoring in scorings
fn {{ scoring.other }}_to_score(loaded: Loaded, offset: u32, col: u32) -> RightFragment {
    let upper = loaded.{{ scoring.other }}_to_score[offset / MMA_SIZE][0][col / 2u];
    let lower = loaded.{{ scoring.other }}_to_score[offset / MMA_SIZE][1][col / 2u];
    return right_fragment(select(vec4(upper.xy, lower.xy), vec4(upper.zw, lower.zw), col % 2u == 1u));
}

#endfor
#for result in results
fn {{ result.other }}_to_weigh(loaded: Loaded, offset: u32, col: u32) -> RightFragment {
    let places = loaded.{{ result.other }}_to_weigh[offset / MMA_SIZE];
    let words = vec4({% for place in range(4) %}places[{{ place }}][col / 4u][col % 4u], {% endfor %});
    return transposed_right_fragment(from_lane(words, thread.lane % 4u * 8u + thread.lane / 4u));
}

#endfor
fn held_words(chunk: vec4<u32>) -> vec4<u32> { return chunk; }

// A lane's sums of four fragments are two neighbouring chunks.
fn result_col(which: u32) -> u32 { return thread.lane % 4u * 16u + which * 8u; }

fn result_values(first: vec4<f32>, second: vec4<f32>, third: vec4<f32>, fourth: vec4<f32>, which: u32) -> Values {
    let by_place = transpose(mat4x4(first, second, third, fourth));
    return interleaved(by_place[which], by_place[which + 2u]);
}

fn result_chunk(first: vec4<f32>, second: vec4<f32>, third: vec4<f32>, fourth: vec4<f32>, which: u32) -> vec4<u32> {
    return pack(result_values(first, second, third, fourth, which));
}
