// Matrix units with the quad layout (gemm/units/elements.wgsl): scores become the next product's operand without
// leaving their registers. Each subgroup has its own rows of the tile, and a quad of lanes shares two of every 16.
//
// The feed may give the columns any order: `held_words` puts the own operand into it, and `result_values` undoes it.

#set tall, groups, wide = lines // 2, (head_size + 31) // 32, width // 16
const QUAD_PLACES = vec4(0u, 1u, 8u, 9u);

fn thread_row(line: u32) -> u32 { return (thread.subgroup * THREAD_ROWS + line) * 8u + thread.lane / 4u; }
fn quad_offset(quad: u32) -> u32 { return quad * MMA_SIZE + thread.lane % 4u * 2u; }
fn leads_lines() -> bool { return thread.lane % 4u == 0u; }

fn from_quad_lane(values: vec4<f32>, distance: u32) -> vec4<f32> {
    return bitcast<vec4<f32>>(from_lane(bitcast<vec4<u32>>(values), thread.lane ^ distance));
}

#for name, join in [["largest", "max(joined, next)"], ["total", "joined + next"]]
fn {{ name }}_in_lines(values: PerRow) -> PerRow {
    var joined = vec4({% for line in range(4) %}values[{{ line % lines }}], {% endfor %});
    #for distance in [1, 2]
    {
        let next = from_quad_lane(joined, {{ distance }}u);
        joined = {{ join }};
    }
    #endfor
    return PerRow({% for line in range(lines) %}joined[{{ line }}], {% endfor %});
}

#endfor
struct Held {
    #for row in range(tall)
    #for k in range(2 * groups)
    at{{ row }}_{{ k }}: LeftFragment,
    #endfor
    #endfor
}

// For each line, a chunk of each 32 columns.
alias OwnChunks = array<array<vec4<u32>, {{ groups }}>, THREAD_ROWS>;
const HELD_PITCH = 5u;

fn as_held(chunks: OwnChunks) -> Held {
    var held: Held;
    #if holds_through_stage
    workgroupBarrier();
    #endif
    #for group in range(groups)
    #if holds_through_stage
    // The compiler copies a fragment that was made from words at each use, but not one that was loaded.
    #for line in range(lines)
    set_smem_chunk(thread_row({{ line }}u) * HELD_PITCH + thread.lane % 4u, chunks[{{ line }}][{{ group }}]);
    #endfor
    workgroupBarrier();
    #for row in range(tall)
    #for half in range(2)
    held.at{{ row }}_{{ 2 * group + half }} = load_left_fragment((thread.subgroup * {{ tall }}u + {{ row }}u) * MMA_SIZE * HELD_PITCH + {{ 2 * half }}u, HELD_PITCH);
    #endfor
    #endfor
    workgroupBarrier();
    #else
    #for row in range(tall)
    {
        let upper = held_words(chunks[{{ 2 * row }}][{{ group }}]);
        let lower = held_words(chunks[{{ 2 * row + 1 }}][{{ group }}]);
        held.at{{ row }}_{{ 2 * group }} = left_fragment(vec4(upper.xy, lower.xy));
        held.at{{ row }}_{{ 2 * group + 1 }} = left_fragment(vec4(upper.zw, lower.zw));
    }
    #endfor
    #endif
    #endfor
    return held;
}

#for scoring in scorings
fn hold_{{ scoring.own }}(work: Work) -> Held {
    var chunks: OwnChunks;
    #for line in range(lines)
    let row{{ line }} = {{ scoring.own }}_row(tensor_row(work, thread_row({{ line }}u)));
    #for group in range(groups)
    {
        let chunk = {{ 4 * group }}u + thread.lane % 4u;
        chunks[{{ line }}][{{ group }}] = select(vec4(0u), load_{{ scoring.own }}(row{{ line }} + min(chunk, ROW_CHUNKS - 1u)), chunk < ROW_CHUNKS);
    }
    #endfor
    #endfor
    return as_held(chunks);
}

fn score_{{ scoring.own }}(held: Held, loaded: Loaded, work: Work, step: Step) -> Scores {
    #for row in range(tall)
    #for quad in range(quads)
    var sums{{ row }}_{{ quad }} = AccFragment();
    #endfor
    #endfor
    #for k in range(2 * groups)
    #for quad in range(quads)
    {
        let right = {{ scoring.other }}_to_score(loaded, {{ quad }}u * MMA_SIZE, {{ k }}u);
        #for row in range(tall)
        sums{{ row }}_{{ quad }} = mma(held.at{{ row }}_{{ k }}, right, sums{{ row }}_{{ quad }});
        #endfor
    }
    #endfor
    #endfor
    var scores: Scores;
    #for row in range(tall)
    #for quad in range(quads)
    let elements{{ row }}_{{ quad }} = acc_elements(sums{{ row }}_{{ quad }});
    scores[{{ 2 * row }}][{{ quad }}] = elements{{ row }}_{{ quad }}[0];
    scores[{{ 2 * row + 1 }}][{{ quad }}] = elements{{ row }}_{{ quad }}[1];
    #endfor
    #endfor
    return scores;
}

#endfor
struct Sums {
    #for row in range(tall)
    #for col in range(wide)
    at{{ row }}_{{ col }}: AccFragment,
    #endfor
    #endfor
}

fn scaled(sums: AccFragment, upper: f32, lower: f32) -> Values {
    let elements = acc_elements(sums);
    return Values(elements[0] * upper, elements[1] * lower);
}

fn scale_sums(sums: Sums, factors: PerRow) -> Sums {
    return Sums(
        #for row in range(tall)
        #for col in range(wide)
        acc_fragment(scaled(sums.at{{ row }}_{{ col }}, factors[{{ 2 * row }}], factors[{{ 2 * row + 1 }}])),
        #endfor
        #endfor
    );
}

fn has_overflowed(sums: Sums) -> bool {
    var total = Values();
    #for row in range(tall)
    #for col in range(wide)
    total += acc_elements(sums.at{{ row }}_{{ col }});
    #endfor
    #endfor
    return !all(are_finite(total[0] + total[1]));
}

fn weights_fragment(weights: Values) -> LeftFragment {
    return {{ "truncated_left_fragment(weights)" if operands_are == "truncated" else "left_fragment(pack(weights))" }};
}

// Eight columns from their even and odd ones.
fn interleaved(evens: vec4<f32>, odds: vec4<f32>) -> Values {
    return Values(vec4(evens.x, odds.x, evens.y, odds.y), vec4(evens.z, odds.z, evens.w, odds.w));
}

// The line and the column of each eight values that the thread stores of a result.
const STORED_EIGHTS = THREAD_ROWS * {{ wide // 2 }}u;

fn stored_place(index: u32) -> vec2<u32> {
    const TOGETHER = {{ ordered_fragments // 2 }}u;
    return vec2(thread_row(index % THREAD_ROWS), index / THREAD_ROWS / TOGETHER * TOGETHER * 32u + result_col(index / THREAD_ROWS % TOGETHER));
}

#for result in results
fn add_to_{{ result.name }}(before: Sums, weights: Scores, loaded: Loaded, work: Work, step: Step) -> Sums {
    var sums = before;
    #for quad in range(quads)
    {
        #for row in range(tall)
        let left{{ row }} = weights_fragment(Values(weights[{{ 2 * row }}][{{ quad }}], weights[{{ 2 * row + 1 }}][{{ quad }}]));
        #endfor
        #for col in range(wide)
        let right{{ col }} = {{ result.other }}_to_weigh(loaded, {{ quad }}u * MMA_SIZE, {{ col }}u);
        #for row in range(tall)
        sums.at{{ row }}_{{ col }} = mma(left{{ row }}, right{{ col }}, sums.at{{ row }}_{{ col }});
        #endfor
        #endfor
    }
    #endfor
    return sums;
}

#for is_partial in [true, false]
fn store_{{ "partial_" if is_partial else "" }}{{ result.name }}_sums(work: Work, sums: Sums, factors: PerRow) {
    #for row in range(tall)
    #for first in range(0, wide, ordered_fragments)
    {
        #for col in range(ordered_fragments)
        let elements{{ col }} = scaled(sums.at{{ row }}_{{ first + col }}, factors[{{ 2 * row }}], factors[{{ 2 * row + 1 }}]);
        #endfor
        #for half in range(2)
        #for which in range(ordered_fragments // 2)
        {
            let line = thread_row({{ 2 * row + half }}u);
            let col = {{ 16 * first }}u + result_col({{ which }}u);
            let result = result_{{ "values" if is_partial else "chunk" }}({% for col in range(ordered_fragments) %}elements{{ col }}[{{ half }}], {% endfor %}{{ which }}u);
            if has_line(work.tile, line) & (col < HEAD_SIZE) {
                #if is_partial
                store_partial_{{ result.name }}(work, line, col, result);
                #else
                store_{{ result.name }}({{ result.name }}_row(row_of(work.tile, line)) + col / 8u, result);
                #endif
            }
        }
        #endfor
        #endfor
    }
    #endfor
    #endfor
}

#endfor
fn finish_{{ result.name }}(work: Work, sums: Sums, factors: PerRow) {
    if work.slot == NO_SLOT {
        store_{{ result.name }}_sums(work, sums, factors);
    } else {
        store_partial_{{ result.name }}_sums(work, sums, factors);
    }
}
#endfor
