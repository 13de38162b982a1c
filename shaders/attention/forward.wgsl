// o and lse of one tile of query rows, with a running softmax.
//
// bf16 has the range of f32, so with `anchors` a first walk stops following the peaks once every row has one. Only
// if a row's weights then grow too large is the tile walked again, following them throughout.

#include "attention/parts/main.wgsl"
{{ input("lengths", "i32") }}
{{ output("lse", "u32") }}

#set anchors = has_whole_loop and dtype == "bf16"
// A row keeps its peak until a score would weigh more than 2 to this power, so most steps rescale nothing.
const HEADROOM = 6.0;

fn stated_length(sequence: u32) -> i32 { return load_lengths(lengths_row(0u) + sequence); }

struct Own { q: Held }

fn hold(walk: Walk) -> Own { return Own(hold_q(walk)); }

struct State {
    sums: Sums,
    peaks: PerLine,
    // Of this thread's weights.
    totals: PerLine,
}

fn largest(four: vec4<f32>) -> f32 { return max(max(four.x, four.y), max(four.z, four.w)); }

fn tops_of(scores: Scores) -> PerLine {
    var tops: PerLine;
    #for line in range(lines)
    #for quad in range(quads)
    #set top = "largest(scores[" ~ line ~ "][" ~ quad ~ "])"
    tops[{{ line }}] = {{ top if loop.first else "max(tops[" ~ line ~ "], " ~ top ~ ")" }};
    #endfor
    #endfor
    return tops;
}

fn follow_peaks(state: ptr<function, State>, scores: Scores) {
    let headroom = HEADROOM / params.rate;
    var tops = tops_of(scores);
    #if not has_whole_loop
    if !any_thread({% for line in range(lines) %}(tops[{{ line }}] - state.peaks[{{ line }}] > headroom) | {% endfor %}false) { return; }
    #endif
    tops = largest_in_lines(tops);
    var fades: PerLine;
    #for line in range(lines)
    {
        let before = state.peaks[{{ line }}];
        let peak = select(before, tops[{{ line }}], tops[{{ line }}] - before > headroom);
        fades[{{ line }}] = exp2((before - peak) * params.rate);
        state.peaks[{{ line }}] = peak;
        state.totals[{{ line }}] *= fades[{{ line }}];
    }
    #endfor
    state.sums = scale_sums(state.sums, fades);
}

#if anchors
fn lacks_a_peak(peaks: PerLine) -> bool { return {% for line in range(lines) %}(peaks[{{ line }}] == NO_PEAK){{ "" if loop.last else " | " }}{% endfor %}; }

// Whether the total leaves the sums half of the exponent's range, and rounding has not spoilt the offset below.
fn anchor_held(peak: f32, total: f32) -> bool { return total <= 0x1p64f && (peak == NO_PEAK || abs(peak * params.rate) <= 0x1p24f); }

#endif
fn weights_of(scores: vec4<f32>, peak: f32, is_anchored: bool) -> vec4<f32> {
    // One instruction fewer a score. The offset errs by no more than the peak's own rounding.
    if is_anchored { return exp2(fma(scores, vec4(params.rate), vec4(fma(-peak, params.rate, LOG2_LIFT)))); }
    return exp2(fma(scores - peak, vec4(params.rate), vec4(LOG2_LIFT)));
}

fn add_step(state: ptr<function, State>, feed: Feed, own: Own, walk: Walk, step: Step, manner: Manner) {
    var scores = masked(score_q(own.q, feed, walk, step), walk, step, manner.in_whole_loop);
    #if anchors
    if !manner.in_whole_loop {
        if {{ "any_thread" if emulated else "subgroupAny" }}(lacks_a_peak(state.peaks) | (manner.entry == NEVER)) { follow_peaks(state, scores); }
    }
    #else
    follow_peaks(state, scores);
    #endif
    #for quad in range(quads)
    #for line in range(lines)
    #set four = "scores[" ~ line ~ "][" ~ quad ~ "]"
    {{ four }} = weights_of({{ four }}, state.peaks[{{ line }}], {{ "manner.in_whole_loop" if anchors else "false" }});
    state.totals[{{ line }}] += ({{ four }}.x + {{ four }}.y) + ({{ four }}.z + {{ four }}.w);
    #endfor
    #endfor
    state.sums = add_to_o(state.sums, scores, feed, walk, step);
}

fn finish(walk: Walk, state: State) {
    let totals = total_in_lines(state.totals);
    var factors: PerLine;
    #for line in range(lines)
    {
        let line = own_line({{ line }}u);
        let peak = state.peaks[{{ line }}];
        let total = totals[{{ line }}];
        let mass = total * exp2(-LOG2_LIFT);
        factors[{{ line }}] = exp2(LOG2_LIFT) * inverse_or_zero(total);
        if leads_lines() && has_line(walk.tile, line) {
            if walk.slot == NO_SLOT {
                store_lse(lse_row(head_of(walk.tile, line)) + place_of(walk.tile, line), lse_bits(peak, mass, params.magnitude));
            } else {
                store_work(partial_address(walk.slot, line) + PARTIAL_QUADS - 1u, vec4(peak, mass, 0.0, 0.0));
            }
        }
    }
    #endfor
    finish_o(walk, state.sums, factors);
}

fn first_state() -> State { return State(Sums(), in_every_line(NO_PEAK), PerLine()); }

fn run(walk: Walk) {
    var state = first_state();
    if walk.runs.first < walk.runs.end {
        #if anchors
        prepare_vote();
        // A whole step gives every row a peak.
        var entry = AFTER_A_WHOLE_STEP;
        loop {
            // Or the compiler would keep the first step's loads in registers for the second walk.
            var this_walk = walk;
            this_walk.runs.first = pinned(walk.runs.first, thread);
            take_steps(&state, this_walk, entry);
            if entry == NEVER || !any_thread({% for line in range(lines) %}!anchor_held(state.peaks[{{ line }}], state.totals[{{ line }}]) | {% endfor %}false) { break; }
            entry = NEVER;
            state = first_state();
        }
        #else
        take_steps(&state, walk, AT_ONCE);
        #endif
    }
    finish(walk, state);
}
