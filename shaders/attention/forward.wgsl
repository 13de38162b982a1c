// o and lse of one tile of query rows, with a running softmax.
//
// The first walk takes short cuts. Matrix units leave hidden values unguarded, and as bf16 has the range of f32, with
// `anchors` it stops following the peaks once every row has one. Only if a sum is then not finite, or a row's weights
// have grown too large, is the tile walked again without them. If the sums overflow even so, a last walk takes
// smaller weights.

#include "attention/parts/main.wgsl"
{{ input("lengths", "i32") }}
{{ output("lse", "u32") }}

#set anchors = has_whole_loop and dtype == "bf16"
#set can_overflow = dtype != "f16"
// A row keeps its peak until a score would weigh more than 2 to this power, so most steps rescale nothing.
// f16 has little range to spare for it, and its loop of whole steps rescales every time.
const HEADROOM = {{ 6 if not is_narrow else 0 if has_whole_loop else 3 }}.0;
const MOST_WALKS = {{ most_walks }}u;
// log2 of a peak's weight. At the low one, the weights of the longest row sum to less than 1.
const USUAL_GAIN = {{ "LOG2_TOP - HEADROOM" if is_narrow else "0.0" }};
const LOW_GAIN = -30.0 - HEADROOM;

fn stated_length(key_head: u32) -> i32 { return load_lengths(lengths_row(0u) + key_head / params.key_heads); }

struct Own { q: Held }

fn hold(walk: Walk) -> Own { return Own(hold_q(walk)); }

struct State {
    sums: Sums,
    peaks: PerLine,
    // Of this thread's weights.
    totals: PerLine,
    gain: f32,
}

fn lacks_a_peak(peaks: PerLine) -> bool { return {% for line in range(lines) %}(peaks[{{ line }}] == NO_PEAK){{ "" if loop.last else " | " }}{% endfor %}; }

fn follow_peaks(state: ptr<function, State>, scores: Scores) {
    let headroom = HEADROOM / params.rate;
    var tops = tops_of(scores);
    #if not has_whole_loop
    if !any_thread({% for line in range(lines) %}(tops[{{ line }}] - state.peaks[{{ line }}] > headroom) | {% endfor %}lacks_a_peak(state.peaks)) { return; }
    #endif
    #for line in range(lines if can_overflow else 0)
    if tops[{{ line }}] <= HIDDEN {
        let has_overflow = {% for quad in range(quads) %}any(bitcast<vec4<u32>>(scores[{{ line }}][{{ quad }}]) == vec4(MINUS_INFINITY_BITS)) | {% endfor %}false;
        tops[{{ line }}] = select(HIDDEN, LOST_PEAK, has_overflow);
    }
    #endfor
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
// Whether the total is far from overflowing, and the offset below is exact to a small part of a weight's rounding.
fn anchor_held(peak: f32, total: f32) -> bool { return total <= 0x1p64f && (peak == NO_PEAK || abs(peak * params.rate) <= 0x1p12f); }

#endif
fn weights_of(scores: vec4<f32>, peak: f32, gain: f32, is_anchored: bool) -> vec4<f32> {
    // One instruction fewer a score.
    if is_anchored { return exp2(fma(scores, vec4(params.rate), vec4(fma(-peak, params.rate, LOG2_LIFT)))); }
    return exp2(fma(scores - peak, vec4(params.rate), vec4(LOG2_LIFT + gain)));
}

fn add_step(state: ptr<function, State>, fed: Feed, own: Own, walk: Walk, step: Step, manner: Manner) {
    var feed = fed;
    if manner.entry == NEVER && is_ragged(walk, step, manner) { feed = guarded(feed); }
    var scores = with_factor(score_q(own.q, feed, walk, step));
    if is_ragged(walk, step, manner) { scores = masked(scores, walk, step); }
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
    {{ four }} = weights_of({{ four }}, state.peaks[{{ line }}], state.gain, {{ "manner.in_whole_loop" if anchors else "false" }});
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
        let total = select(totals[{{ line }}], final_mass(peak, totals[{{ line }}]), walk.slot == NO_SLOT);
        let mass = total * exp2(-LOG2_LIFT - state.gain);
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

fn first_state(gain: f32) -> State { return State(Sums(), in_every_line(NO_PEAK), PerLine(), gain); }

fn run(walk: Walk) {
    var state = first_state(USUAL_GAIN);
    // A whole step gives every row a peak.
    var entry = {{ "AFTER_A_WHOLE_STEP" if anchors else "NEVER" if operands_are == "exact" else "AT_ONCE" }};
    if walk.runs.first < walk.runs.end {
        prepare_vote();
        for (var walks = 0u; walks < MOST_WALKS; walks++) {
            var this_walk = walk;
            #if has_whole_loop
            // Or the compiler would keep the first step's loads in registers for the second walk.
            this_walk.runs.first = pinned(walk.runs.first, thread);
            #endif
            take_steps(&state, this_walk, entry);
            if walks + 1u == MOST_WALKS { break; }
            var has_failed = has_overflowed(state.sums);
            #for line in range(lines if anchors else 0)
            has_failed |= (entry != NEVER) & !anchor_held(state.peaks[{{ line }}], state.totals[{{ line }}]);
            #endfor
            if !any_thread(has_failed) { break; }
            state = first_state({{ "select(USUAL_GAIN, LOW_GAIN, entry == NEVER)" if can_overflow else "USUAL_GAIN" }});
            entry = NEVER;
        }
    }
    finish(walk, state);
    if entry == NEVER { restore_replaced(walk); }
}
