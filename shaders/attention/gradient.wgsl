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

// It is apart from `partials`, since a barrier waits for loads from a writable buffer.
{{ input("statistics", "vec4<i32>") }}
#include "attention/parts/statistics.wgsl"

fn stated_length(key_head: u32) -> i32 { return load_statistics(key_head).x; }
fn statistics_quad(address: u32) -> vec4<f32> { return bitcast<vec4<f32>>(load_statistics(address)); }

// The power of two that brings the largest ds of the tile's key head to the top of f16.
fn slope_exponent(work: Work) -> i32 {
    #if is_narrow and not measures
    return clamp(14 - exponent_of(statistics_quad(work.tile.key_head).z), -100, 100);
    #else
    return 0;
    #endif
}

// For four pairs of a query row and a key.
struct Statistics { offsets: vec4<f32>, means: vec4<f32> }

#if by_keys
// From weights at the top of their range to slopes at the top of theirs.
var<private> slope_factor: f32;

fn fetch_statistics(work: Work, step: Step, offset: u32) -> vec4<f32> {
    return statistics_quad(offsets_at(other_head(work, step, offset), loaded_place(work, step, offset)));
}

fn other_statistics(loaded: Loaded, work: Work, step: Step, offset: u32) -> Statistics {
    let first = fed_statistics(loaded, work, step, offset);
    let second = fed_statistics(loaded, work, step, offset + QUAD_PLACES.z);
    return Statistics(vec4(first.xz, second.xz), vec4(first.yw, second.yw){{ " * slope_factor" if is_narrow else "" }});
}

// (peak, extra) of two rows.
fn other_maxes(work: Work, step: Step, offset: u32) -> vec4<f32> {
    return statistics_quad(maxes_at(other_head(work, step, offset), loaded_place(work, step, offset)));
}

fn other_remainders(work: Work, step: Step, offset: u32, loop_state: LoopState) -> vec4<f32> {
    if !has_maxes(loop_state) { return vec4(0.0); }
    return vec4(other_maxes(work, step, offset).yw, other_maxes(work, step, offset + QUAD_PLACES.z).yw){{ " * slope_factor" if is_narrow else "" }};
}
#else
// (offset, mean, peak, extra).
fn own_statistics(work: Work, line: u32) -> vec4<f32> {
    let head = head_of(work.tile, thread_row(line));
    let place = place_of(work.tile, thread_row(line));
    let offsets = statistics_quad(offsets_at(head, place));
    let row_maxes = statistics_quad(maxes_at(head, place));
    return select(vec4(offsets.xy, row_maxes.xy), vec4(offsets.zw, row_maxes.zw), place % 2u == 1u);
}
#endif

struct Own {
    #for scoring in scorings
    {{ scoring.own }}: Held,
    #endfor
}

fn hold(work: Work) -> Own { return Own({% for scoring in scorings %}hold_{{ scoring.own }}(work), {% endfor %}); }

struct State {
    #for name in names
    {{ name }}: Sums,
    #endfor
    #if not by_keys
    offsets: PerRow,
    means: PerRow,
    row_maxes: PerRow,
    #endif
    #if is_careful
    mean_remainders: PerRow,
    #elif measures
    // Of this thread's weights, slopes and squared slopes.
    totals: array<vec3<f32>, THREAD_ROWS>,
    #endif
}

fn first_state(work: Work) -> State {
    var state = State();
    #for line in range(0 if by_keys else lines)
    {
        let own = own_statistics(work, {{ line }}u);
        state.offsets[{{ line }}] = own.x + {{ "(own.w + LOG2_LIFT)" if measures else "(f32(slope_exponent(work)) - LOG2_TOP - LOG2_LIFT)" }};
        state.means[{{ line }}] = own.y;
        state.row_maxes[{{ line }}] = own.z;
        #if is_careful
        state.mean_remainders[{{ line }}] = own.w;
        #endif
    }
    #endfor
    return state;
}
#if measures

// A running softmax for the rows that have a peak. It leaves dq wrong, which is then computed again.
fn follow_maxes(state: ptr<function, State>, work: Work, scores: Scores) {
    let tops = largest_in_lines(tops_of(scores));
    #for line in range(lines)
    if own_statistics(work, {{ line }}u).z == NO_MAX {
        let row_max = max(state.row_maxes[{{ line }}], tops[{{ line }}]);
        let rescale = exp2((state.row_maxes[{{ line }}] - row_max) * params.rate);
        state.totals[{{ line }}] *= vec3(rescale, rescale, rescale * rescale);
        state.row_maxes[{{ line }}] = row_max;
    }
    #endfor
}

// Only f32 is precise enough to show that weights from a plain lse do not quite sum to 1.
fn measure(state: ptr<function, State>, weights: Scores, ds: Scores, loop_state: LoopState) {
    #for line in range(lines)
    #for quad in range(quads)
    #for part in "xyzw"
    #set slope = "ds[" ~ line ~ "][" ~ quad ~ "]." ~ part
    state.totals[{{ line }}].y += {{ slope }};
    state.totals[{{ line }}].z = fma({{ slope }}, {{ slope }}, state.totals[{{ line }}].z);
    #endfor
    #endfor
    #endfor
    if {{ "true" if IS_F32 else "has_maxes(loop_state)" }} {
        #for line in range(lines)
        state.totals[{{ line }}].x += dot(vec4(1.0), {% for quad in range(quads) %}weights[{{ line }}][{{ quad }}]{{ "" if loop.last else " + " }}{% endfor %});
        #endfor
    }
}

fn store_measures(work: Work, state: State) {
    #for part in "xyz"
    let {{ part }} = total_in_lines(PerRow({% for line in range(lines) %}state.totals[{{ line }}].{{ part }}, {% endfor %}));
    #endfor
    #for line in range(lines)
    if leads_lines() && has_line(work.tile, thread_row({{ line }}u)) {
        let whole = params.first_measure + row_of(work.tile, thread_row({{ line }}u));
        let partial = partial_address(work.slot, thread_row({{ line }}u)) + PARTIAL_QUADS - 1u;
        store_partials(select(partial, whole, work.slot == NO_SLOT), vec4(state.row_maxes[{{ line }}], x[{{ line }}], y[{{ line }}], z[{{ line }}]));
    }
    #endfor
}
#endif

// Keeps a compiler from adding the two parts of a mean first.

fn are_hidden(scores: vec4<f32>) -> vec4<bool> { return bitcast<vec4<u32>>(scores) == vec4(HIDDEN_BITS); }
fn has_maxes(loop_state: LoopState) -> bool { return !loop_state.in_whole_loop && loop_state.entry == NEVER; }

// The scores less their rows' peaks.
fn from_maxes(state: ptr<function, State>, whole: Scores, work: Work, step: Step) -> Scores {
    var scores = whole;
    #if measures
    follow_maxes(state, work, scores);
    #endif
    #for quad in range(quads)
    #if by_keys
    let row_maxes{{ quad }} = vec4(other_maxes(work, step, quad_offset({{ quad }}u)).xz, other_maxes(work, step, quad_offset({{ quad }}u) + QUAD_PLACES.z).xz);
    #endif
    #for line in range(lines)
    #set score = "scores[" ~ line ~ "][" ~ quad ~ "]"
    {{ score }} = select({{ score }} - {{ "row_maxes" ~ quad if by_keys else "state.row_maxes[" ~ line ~ "]" }}, {{ score }}, are_hidden({{ score }}));
    #endfor
    #endfor
    return scores;
}

fn add_step(state: ptr<function, State>, unguarded: Loaded, own: Own, work: Work, step: Step, loop_state: LoopState) {
    #set here = "loaded, work, step"
    var loaded = unguarded;
    var weights = with_factor(score_{{ scorings[0].own }}(own.{{ scorings[0].own }}, {{ here }}));
    if is_ragged(work, step, loop_state) { weights = masked(weights, work, step); }
    #if sloped
    var ds = score_{{ scorings[1].own }}(own.{{ scorings[1].own }}, {{ here }});
    #endif
    if has_maxes(loop_state) { weights = from_maxes(state, weights, work, step); }
    #for quad in range(quads)
    #if by_keys
    let statistics{{ quad }} = other_statistics(loaded, work, step, quad_offset({{ quad }}u));
    let remainders{{ quad }} = other_remainders(work, step, quad_offset({{ quad }}u), loop_state);
    #endif
    #for line in range(lines)
    #set at = "[" ~ line ~ "][" ~ quad ~ "]"
    {
        let rows = {{ "statistics" ~ quad if by_keys else "Statistics(vec4(state.offsets[" ~ line ~ "]), vec4(state.means[" ~ line ~ "]))" }};
        // A hidden row's statistics or a hidden value may be NaN, so a weight of zero is not enough.
        let hidden = are_hidden(weights{{ at }}) & vec4(!loop_state.in_whole_loop);
        weights{{ at }} = exp2(fma(weights{{ at }}, vec4(params.rate), rows.offsets));
        #if sloped
        var excess = {{ "fma(ds" ~ at ~ ", vec4(slope_factor), -rows.means)" if by_keys and is_narrow else "ds" ~ at ~ " - rows.means" }};
        #if is_careful
        excess = opaque(excess) - state.mean_remainders[{{ line }}];
        #elif by_keys
        if !loop_state.in_whole_loop { excess = opaque(excess) - remainders{{ quad }}; }
        #endif
        ds{{ at }} = weights{{ at }} * excess;
        #endif
        #for name in ["weights", "ds"][:2 if sloped else 1]
        {{ name }}{{ at }} = select({{ name }}{{ at }}, vec4(0.0), hidden);
        #endfor
    }
    #endfor
    #endfor
    #if measures
    measure(state, weights, ds, loop_state);
    #else
    if is_ragged(work, step, loop_state) { loaded = guarded(loaded); }
    #endif
    #for name in names
    state.{{ name }} = add_to_{{ name }}(state.{{ name }}, {{ "ds" if name == sloped else "weights" }}, {{ here }});
    #endfor
    #if is_careful and operands_are != "exact"
    // Keys with a mean would magnify the rounding of ds, so what that drops is added too.
    #for line in range(lines)
    #for quad in range(quads)
    #set slope = "ds[" ~ line ~ "][" ~ quad ~ "]"
    {{ slope }} -= {{ "bitcast<vec4<f32>>(bitcast<vec4<u32>>(" ~ slope ~ ") & vec4(0xffff0000u))" if operands_are == "truncated" else "round_to_element(" ~ slope ~ ")" }};
    #endfor
    #endfor
    state.dq = add_to_dq(state.dq, ds, {{ here }});
    #endif
}

fn compute_tile(work: Work) {
    prepare_vote();
    #if is_careful
    if !any_thread({% for line in range(lines) %}needs_care(work.tile.key_head, head_of(work.tile, thread_row({{ line }}u)), place_of(work.tile, thread_row({{ line }}u))) | {% endfor %}false) { return; }
    #endif
    var state = first_state(work);
    #if by_keys
    slope_factor = two_to(slope_exponent(work) - i32(LOG2_TOP));
    let with_maxes = load_statistics(work.tile.key_head).y != 0;
    #else
    let with_maxes = any_thread({% for line in range(lines) %}(state.row_maxes[{{ line }}] != 0.0) | {% endfor %}false);
    #endif
    if work.runs.first < work.runs.end { take_steps(&state, work, select(AT_ONCE, NEVER, with_maxes)); }
    #if measures
    store_measures(work, state);
    finish_dq(work, state.dq, PerRow({% for line in range(lines) %}params.scale{{ " * two_to(-i32(own_statistics(work, " ~ line ~ "u).w))" if is_narrow else "" }}, {% endfor %}));
    #else
    #for name in names
    finish_{{ name }}(work, state.{{ name }}, in_every_line({{ "params.scale * two_to(-slope_exponent(work))" if name == sloped else "exp2(-LOG2_TOP)" }}));
    #endfor
    restore_replaced(work);
    #endif
}
