// The gradients of one tile: dq of query rows, or with `by_keys` dk, dv or both of keys.
//
// With the weights p and the slopes ds = p·(do·v − do·o), these are dv = Σ p·do, dk = scale·Σ ds·q and
// dq = scale·Σ ds·k.
//
// The first dq kernel has only estimates of each row's statistics, and `measures` how far they are off. The others run
// after correction.wgsl. One that `is_careful` computes dq again where the first has erred by too much, or has let a
// hidden NaN through.

#include "attention/parts/main.wgsl"
#set names = results | map(attribute="name") | list
#set sloped = names | reject("eq", "dv") | first | default(false)

// It is apart from `work`, since a barrier waits for loads from a writable buffer.
{{ input("statistics", "vec4<i32>") }}
#include "attention/parts/statistics.wgsl"

fn stated_length(key_head: u32) -> i32 { return load_statistics(key_head).x; }
fn statistics_quad(address: u32) -> vec4<f32> { return bitcast<vec4<f32>>(load_statistics(address)); }

// The power of two that brings the largest ds of the tile's key head to the top of f16.
fn slope_exponent(walk: Walk) -> i32 {
    #if is_narrow and not measures
    return clamp(14 - exponent_of(statistics_quad(walk.tile.key_head).z), -100, 100);
    #else
    return 0;
    #endif
}

// For four pairs of a query row and a key.
struct Statistics { offsets: vec4<f32>, means: vec4<f32> }

#if by_keys
// From weights at the top of their range to slopes at the top of theirs.
var<private> slope_factor: f32;

fn fetch_statistics(walk: Walk, step: Step, offset: u32) -> vec4<f32> {
    return statistics_quad(offsets_at(other_head(walk, step, offset), loaded_place(walk, step, offset)));
}

fn other_statistics(feed: Feed, walk: Walk, step: Step, offset: u32) -> Statistics {
    let first = fed_statistics(feed, walk, step, offset);
    let second = fed_statistics(feed, walk, step, offset + QUAD_PLACES.z);
    return Statistics(vec4(first.xz, second.xz), vec4(first.yw, second.yw){{ " * slope_factor" if is_narrow else "" }});
}

// (peak, extra) of two rows.
fn other_peaks(walk: Walk, step: Step, offset: u32) -> vec4<f32> {
    return statistics_quad(peaks_at(other_head(walk, step, offset), loaded_place(walk, step, offset)));
}

fn other_remainders(walk: Walk, step: Step, offset: u32, manner: Manner) -> vec4<f32> {
    if !has_peaks(manner) { return vec4(0.0); }
    return vec4(other_peaks(walk, step, offset).yw, other_peaks(walk, step, offset + QUAD_PLACES.z).yw){{ " * slope_factor" if is_narrow else "" }};
}
#else
// (offset, mean, peak, extra).
fn own_statistics(walk: Walk, line: u32) -> vec4<f32> {
    let head = head_of(walk.tile, own_line(line));
    let place = place_of(walk.tile, own_line(line));
    let offsets = statistics_quad(offsets_at(head, place));
    let peaks = statistics_quad(peaks_at(head, place));
    return select(vec4(offsets.xy, peaks.xy), vec4(offsets.zw, peaks.zw), place % 2u == 1u);
}
#endif

struct Own {
    #for scoring in scorings
    {{ scoring.own }}: Held,
    #endfor
}

fn hold(walk: Walk) -> Own { return Own({% for scoring in scorings %}hold_{{ scoring.own }}(walk), {% endfor %}); }

struct State {
    #for name in names
    {{ name }}: Sums,
    #endfor
    #if not by_keys
    offsets: PerLine,
    means: PerLine,
    peaks: PerLine,
    #endif
    #if is_careful
    mean_remainders: PerLine,
    #elif measures
    // Of this thread's weights, slopes and squared slopes.
    totals: array<vec3<f32>, LINES>,
    #endif
}

fn first_state(walk: Walk) -> State {
    var state = State();
    #for line in range(0 if by_keys else lines)
    {
        let own = own_statistics(walk, {{ line }}u);
        state.offsets[{{ line }}] = own.x + {{ "(own.w + LOG2_LIFT)" if measures else "(f32(slope_exponent(walk)) - LOG2_TOP - LOG2_LIFT)" }};
        state.means[{{ line }}] = own.y;
        state.peaks[{{ line }}] = own.z;
        #if is_careful
        state.mean_remainders[{{ line }}] = own.w;
        #endif
    }
    #endfor
    return state;
}
#if measures

// A running softmax for the rows that have a peak. It leaves dq wrong, which is then computed again.
fn follow_peaks(state: ptr<function, State>, walk: Walk, scores: Scores) {
    let tops = largest_in_lines(tops_of(scores));
    #for line in range(lines)
    if own_statistics(walk, {{ line }}u).z == NO_PEAK {
        let peak = max(state.peaks[{{ line }}], tops[{{ line }}]);
        let fade = exp2((state.peaks[{{ line }}] - peak) * params.rate);
        state.totals[{{ line }}] *= vec3(fade, fade, fade * fade);
        state.peaks[{{ line }}] = peak;
    }
    #endfor
}

// Only f32 is precise enough to show that weights from a plain lse do not quite sum to 1.
fn measure(state: ptr<function, State>, weights: Scores, slopes: Scores, manner: Manner) {
    #for line in range(lines)
    #for quad in range(quads)
    #for part in "xyzw"
    #set slope = "slopes[" ~ line ~ "][" ~ quad ~ "]." ~ part
    state.totals[{{ line }}].y += {{ slope }};
    state.totals[{{ line }}].z = fma({{ slope }}, {{ slope }}, state.totals[{{ line }}].z);
    #endfor
    #endfor
    #endfor
    if {{ "true" if dtype == "f32" else "has_peaks(manner)" }} {
        #for line in range(lines)
        state.totals[{{ line }}].x += dot(vec4(1.0), {% for quad in range(quads) %}weights[{{ line }}][{{ quad }}]{{ "" if loop.last else " + " }}{% endfor %});
        #endfor
    }
}

fn store_measures(walk: Walk, state: State) {
    #for part in "xyz"
    let {{ part }} = total_in_lines(PerLine({% for line in range(lines) %}state.totals[{{ line }}].{{ part }}, {% endfor %}));
    #endfor
    #for line in range(lines)
    if leads_lines() && has_line(walk.tile, own_line({{ line }}u)) {
        let whole = params.first_measure + row_of(walk.tile, own_line({{ line }}u));
        let partial = partial_address(walk.slot, own_line({{ line }}u)) + PARTIAL_QUADS - 1u;
        store_work(select(partial, whole, walk.slot == NO_SLOT), vec4(state.peaks[{{ line }}], x[{{ line }}], y[{{ line }}], z[{{ line }}]));
    }
    #endfor
}
#endif

// Keeps a compiler from adding the two parts of a mean first.
fn opaque(four: vec4<f32>) -> vec4<f32> { return bitcast<vec4<f32>>(bitcast<vec4<u32>>(four) ^ vec4(hidden_zero())); }

fn are_hidden(scores: vec4<f32>) -> vec4<bool> { return bitcast<vec4<u32>>(scores) == vec4(HIDDEN_BITS); }
fn has_peaks(manner: Manner) -> bool { return !manner.in_whole_loop && manner.entry == NEVER; }

// The scores less their rows' peaks.
fn from_peaks(state: ptr<function, State>, whole: Scores, walk: Walk, step: Step) -> Scores {
    var scores = whole;
    #if measures
    follow_peaks(state, walk, scores);
    #endif
    #for quad in range(quads)
    #if by_keys
    let peaks{{ quad }} = vec4(other_peaks(walk, step, quad_offset({{ quad }}u)).xz, other_peaks(walk, step, quad_offset({{ quad }}u) + QUAD_PLACES.z).xz);
    #endif
    #for line in range(lines)
    #set score = "scores[" ~ line ~ "][" ~ quad ~ "]"
    {{ score }} = select({{ score }} - {{ "peaks" ~ quad if by_keys else "state.peaks[" ~ line ~ "]" }}, {{ score }}, are_hidden({{ score }}));
    #endfor
    #endfor
    return scores;
}

fn add_step(state: ptr<function, State>, fed: Feed, own: Own, walk: Walk, step: Step, manner: Manner) {
    #set here = "feed, walk, step"
    var feed = fed;
    var weights = with_factor(score_{{ scorings[0].own }}(own.{{ scorings[0].own }}, {{ here }}));
    if is_ragged(walk, step, manner) { weights = masked(weights, walk, step); }
    #if sloped
    var slopes = score_{{ scorings[1].own }}(own.{{ scorings[1].own }}, {{ here }});
    #endif
    if has_peaks(manner) { weights = from_peaks(state, weights, walk, step); }
    #for quad in range(quads)
    #if by_keys
    let statistics{{ quad }} = other_statistics(feed, walk, step, quad_offset({{ quad }}u));
    let remainders{{ quad }} = other_remainders(walk, step, quad_offset({{ quad }}u), manner);
    #endif
    #for line in range(lines)
    #set at = "[" ~ line ~ "][" ~ quad ~ "]"
    {
        let rows = {{ "statistics" ~ quad if by_keys else "Statistics(vec4(state.offsets[" ~ line ~ "]), vec4(state.means[" ~ line ~ "]))" }};
        // A hidden row's statistics or a hidden value may be NaN, so a weight of zero is not enough.
        let hidden = are_hidden(weights{{ at }}) & vec4(!manner.in_whole_loop);
        weights{{ at }} = exp2(fma(weights{{ at }}, vec4(params.rate), rows.offsets));
        #if sloped
        var excess = {{ "fma(slopes" ~ at ~ ", vec4(slope_factor), -rows.means)" if by_keys and is_narrow else "slopes" ~ at ~ " - rows.means" }};
        #if is_careful
        excess = opaque(excess) - state.mean_remainders[{{ line }}];
        #elif by_keys
        if !manner.in_whole_loop { excess = opaque(excess) - remainders{{ quad }}; }
        #endif
        slopes{{ at }} = weights{{ at }} * excess;
        #endif
        #for name in ["weights", "slopes"][:2 if sloped else 1]
        {{ name }}{{ at }} = select({{ name }}{{ at }}, vec4(0.0), hidden);
        #endfor
    }
    #endfor
    #endfor
    #if measures
    measure(state, weights, slopes, manner);
    #else
    if is_ragged(walk, step, manner) { feed = guarded(feed); }
    #endif
    #for name in names
    state.{{ name }} = add_to_{{ name }}(state.{{ name }}, {{ "slopes" if name == sloped else "weights" }}, {{ here }});
    #endfor
    #if is_careful and operands_are != "exact"
    // Keys with a mean would magnify the rounding of ds, so what that drops is added too.
    #for line in range(lines)
    #for quad in range(quads)
    #set slope = "slopes[" ~ line ~ "][" ~ quad ~ "]"
    {{ slope }} -= {{ "bitcast<vec4<f32>>(bitcast<vec4<u32>>(" ~ slope ~ ") & vec4(0xffff0000u))" if operands_are == "truncated" else "round_to_element(" ~ slope ~ ")" }};
    #endfor
    #endfor
    state.dq = add_to_dq(state.dq, slopes, {{ here }});
    #endif
}

fn run(walk: Walk) {
    prepare_vote();
    #if is_careful
    if !any_thread({% for line in range(lines) %}needs_care(walk.tile.key_head, head_of(walk.tile, own_line({{ line }}u)), place_of(walk.tile, own_line({{ line }}u))) | {% endfor %}false) { return; }
    #endif
    var state = first_state(walk);
    #if by_keys
    slope_factor = two_to(slope_exponent(walk) - i32(LOG2_TOP));
    let with_peaks = load_statistics(walk.tile.key_head).y != 0;
    #else
    let with_peaks = any_thread({% for line in range(lines) %}(state.peaks[{{ line }}] != 0.0) | {% endfor %}false);
    #endif
    if walk.runs.first < walk.runs.end { take_steps(&state, walk, select(AT_ONCE, NEVER, with_peaks)); }
    #if measures
    store_measures(walk, state);
    finish_dq(walk, state.dq, PerLine({% for line in range(lines) %}params.scale{{ " * two_to(-i32(own_statistics(walk, " ~ line ~ "u).w))" if is_narrow else "" }}, {% endfor %}));
    #else
    #for name in names
    finish_{{ name }}(walk, state.{{ name }}, in_every_line({{ "params.scale * two_to(-slope_exponent(walk))" if name == sloped else "exp2(-LOG2_TOP)" }}));
    #endfor
    restore_replaced(walk);
    #endif
}
