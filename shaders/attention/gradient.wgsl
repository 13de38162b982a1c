// The gradients of one tile: dq of query rows, or with `by_keys` dk, dv or both of keys.
//
// With the weights p = exp(score − lse) and the slopes ds = p·(do·v − do·o), these are dv = Σ p·do,
// dk = scale·Σ ds·q and dq = scale·Σ ds·k.

#include "attention/parts/main.wgsl"
#set names = results | map(attribute="name") | list
#set sloped = names | reject("eq", "dv") | first | default(false)

// What statistics.wgsl has left. It is apart from `work`, since a barrier waits for loads from a writable buffer.
{{ input("statistics", "vec4<i32>") }}

fn stated_length(sequence: u32) -> i32 { return load_statistics(sequence).x; }

// Of the query row at an even `place`, and of the next.
fn statistics_pair(head: u32, place: u32) -> vec4<f32> {
    let pair = head * div_ceil(params.{{ "other_count" if by_keys else "own_count" }}, 2u) + place / 2u;
    return bitcast<vec4<f32>>(load_statistics(params.sequences + pair));
}

// For four pairs of a query row and a key: log2 of the weight of a zero score, and do·o.
struct Statistics { offsets: vec4<f32>, means: vec4<f32> }

#if by_keys
fn fetch_statistics(walk: Walk, step: Step, offset: u32) -> vec4<f32> {
    return statistics_pair(other_head(walk, step, offset), loaded_place(walk, step, offset));
}

fn other_statistics(feed: Feed, walk: Walk, step: Step, offset: u32) -> Statistics {
    let first = fed_statistics(feed, walk, step, offset);
    let second = fed_statistics(feed, walk, step, offset + QUAD_PLACES.z);
    return Statistics(vec4(first.xz, second.xz), vec4(first.yw, second.yw));
}
#else
fn own_statistics(walk: Walk, line: u32) -> Statistics {
    let place = place_of(walk.tile, line);
    let pair = statistics_pair(head_of(walk.tile, line), place);
    let of_row = select(pair.xy, pair.zw, place % 2u == 1u);
    return Statistics(of_row.xxxx, of_row.yyyy);
}
#endif

struct Own {
    #for scoring in scorings
    {{ scoring.own }}: Held,
    #endfor
    #if not by_keys
    statistics: array<Statistics, LINES>,
    #endif
}

fn hold(walk: Walk) -> Own {
    return Own(
        #for scoring in scorings
        hold_{{ scoring.own }}(walk),
        #endfor
        #if not by_keys
        array({% for line in range(lines) %}own_statistics(walk, own_line({{ line }}u)), {% endfor %}),
        #endif
    );
}

struct State { {% for name in names %}{{ name }}: Sums, {% endfor %}}

fn add_step(state: ptr<function, State>, feed: Feed, own: Own, walk: Walk, step: Step, manner: Manner) {
    #set here = "feed, walk, step"
    var weights = masked(score_{{ scorings[0].own }}(own.{{ scorings[0].own }}, {{ here }}), walk, step, manner.in_whole_loop);
    #if sloped
    var slopes = score_{{ scorings[1].own }}(own.{{ scorings[1].own }}, {{ here }});
    #endif
    #for quad in range(quads)
    #if by_keys
    let statistics{{ quad }} = other_statistics(feed, walk, step, quad_offset({{ quad }}u));
    #endif
    #for line in range(lines)
    #set at, statistics = "[" ~ line ~ "][" ~ quad ~ "]", "statistics" ~ quad if by_keys else "own.statistics[" ~ line ~ "]"
    weights{{ at }} = exp2(fma(weights{{ at }}, vec4(params.rate), {{ statistics }}.offsets));
    #if sloped
    slopes{{ at }} = weights{{ at }} * (slopes{{ at }} - {{ statistics }}.means);
    #endif
    #endfor
    #endfor
    #for name in names
    state.{{ name }} = add_to_{{ name }}(state.{{ name }}, {{ "slopes" if name == sloped else "weights" }}, {{ here }});
    #endfor
}

fn run(walk: Walk) {
    var state = State();
    if walk.runs.first < walk.runs.end { take_steps(&state, walk, AT_ONCE); }
    #for name in names
    finish_{{ name }}(walk, state.{{ name }}, in_every_line({{ "params.scale" if name == sloped else "1.0" }}));
    #endfor
}
