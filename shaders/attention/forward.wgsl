// o and lse of one tile of query rows, with a running softmax.
//
// The first walk takes short cuts. Matrix units leave hidden values unguarded, and as bf16 has the range of f32, with
// `anchors` it stops following the peaks once every row has one. Only if a sum is then not finite, or a row's weights
// have grown too large, is the tile walked again without them. If the sums overflow even so, a last walk takes
// smaller weights.

#include "attention/parts/main.wgsl"
{{ input("lengths", "i32") }}
{{ output("lse", "u32") }}

#set anchors = has_whole_loop and IS_BF16
#set can_overflow = not IS_F16
// A row keeps its peak until a score would weigh more than 2 to this power, so most steps rescale nothing.
// f16 has little range to spare for it, and its loop of whole steps rescales every time.
const HEADROOM = {{ 6 if not is_narrow else 0 if has_whole_loop else 3 }}.0;
const MOST_PASSES = {{ most_walks }}u;
// log2 of a peak's weight. At the low one, the weights of the longest row sum to less than 1.
const USUAL_GAIN = {{ "LOG2_TOP - HEADROOM" if is_narrow else "0.0" }};
const LOW_GAIN = -30.0 - HEADROOM;

fn stated_length(key_head: u32) -> i32 { return load_lengths(lengths_row(0u) + key_head / params.key_heads); }

struct Own { q: Held }

fn hold(work: Work) -> Own { return Own(hold_q(work)); }

struct State {
    sums: Sums,
    row_maxes: PerRow,
    // Of this thread's weights.
    totals: PerRow,
    gain: f32,
}

fn lacks_a_max(row_maxes: PerRow) -> bool { return {% for line in range(lines) %}(row_maxes[{{ line }}] == NO_MAX){{ "" if loop.last else " | " }}{% endfor %}; }

fn follow_maxes(state: ptr<function, State>, scores: Scores) {
    let headroom = HEADROOM / params.rate;
    var tops = tops_of(scores);
    #if not has_whole_loop
    if !any_thread({% for line in range(lines) %}(tops[{{ line }}] - state.row_maxes[{{ line }}] > headroom) | {% endfor %}lacks_a_max(state.row_maxes)) { return; }
    #endif
    #for line in range(lines if can_overflow else 0)
    if tops[{{ line }}] <= HIDDEN {
        let has_overflow = {% for quad in range(quads) %}any(bitcast<vec4<u32>>(scores[{{ line }}][{{ quad }}]) == vec4(MINUS_INFINITY_BITS)) | {% endfor %}false;
        tops[{{ line }}] = select(HIDDEN, LOST_MAX, has_overflow);
    }
    #endfor
    tops = largest_in_lines(tops);
    var rescales: PerRow;
    #for line in range(lines)
    {
        let before = state.row_maxes[{{ line }}];
        let row_max = select(before, tops[{{ line }}], tops[{{ line }}] - before > headroom);
        rescales[{{ line }}] = exp2((before - row_max) * params.rate);
        state.row_maxes[{{ line }}] = row_max;
        state.totals[{{ line }}] *= rescales[{{ line }}];
    }
    #endfor
    state.sums = scale_sums(state.sums, rescales);
}

#if anchors
// Whether the total is far from overflowing, and the offset below is exact to a small part of a weight's rounding.
fn anchor_held(row_max: f32, total: f32) -> bool { return total <= 0x1p64f && (row_max == NO_MAX || abs(row_max * params.rate) <= 0x1p12f); }

#endif
fn weights_of(scores: vec4<f32>, row_max: f32, gain: f32, is_anchored: bool) -> vec4<f32> {
    // One instruction fewer a score.
    if is_anchored { return exp2(fma(scores, vec4(params.rate), vec4(fma(-row_max, params.rate, LOG2_LIFT)))); }
    return exp2(fma(scores - row_max, vec4(params.rate), vec4(LOG2_LIFT + gain)));
}

fn add_step(state: ptr<function, State>, unguarded: Loaded, own: Own, work: Work, step: Step, loop_state: LoopState) {
    var loaded = unguarded;
    if loop_state.entry == NEVER && is_ragged(work, step, loop_state) { loaded = guarded(loaded); }
    var scores = with_factor(score_q(own.q, loaded, work, step));
    if is_ragged(work, step, loop_state) { scores = masked(scores, work, step); }
    #if anchors
    if !loop_state.in_whole_loop {
        if {{ "any_thread" if emulated else "subgroupAny" }}(lacks_a_max(state.row_maxes) | (loop_state.entry == NEVER)) { follow_maxes(state, scores); }
    }
    #else
    follow_maxes(state, scores);
    #endif
    #for quad in range(quads)
    #for line in range(lines)
    #set four = "scores[" ~ line ~ "][" ~ quad ~ "]"
    {{ four }} = weights_of({{ four }}, state.row_maxes[{{ line }}], state.gain, {{ "loop_state.in_whole_loop" if anchors else "false" }});
    state.totals[{{ line }}] += ({{ four }}.x + {{ four }}.y) + ({{ four }}.z + {{ four }}.w);
    #endfor
    #endfor
    state.sums = add_to_o(state.sums, scores, loaded, work, step);
}

fn finish(work: Work, state: State) {
    let totals = total_in_lines(state.totals);
    var factors: PerRow;
    #for line in range(lines)
    {
        let line = thread_row({{ line }}u);
        let row_max = state.row_maxes[{{ line }}];
        let total = select(totals[{{ line }}], final_sum(row_max, totals[{{ line }}]), work.slot == NO_SLOT);
        let row_sum = total * exp2(-LOG2_LIFT - state.gain);
        factors[{{ line }}] = exp2(LOG2_LIFT) * inverse_or_zero(total);
        if leads_lines() && has_line(work.tile, line) {
            if work.slot == NO_SLOT {
                store_lse(lse_row(head_of(work.tile, line)) + place_of(work.tile, line), lse_bits(row_max, row_sum, params.magnitude));
            } else {
                store_partials(partial_address(work.slot, line) + PARTIAL_QUADS - 1u, vec4(row_max, row_sum, 0.0, 0.0));
            }
        }
    }
    #endfor
    finish_o(work, state.sums, factors);
}

fn first_state(gain: f32) -> State { return State(Sums(), in_every_line(NO_MAX), PerRow(), gain); }

fn compute_tile(work: Work) {
    var state = first_state(USUAL_GAIN);
    // A whole step gives every row a peak.
    var entry = {{ "AFTER_A_WHOLE_STEP" if anchors else "NEVER" if operands_are == "exact" else "AT_ONCE" }};
    if work.runs.first < work.runs.end {
        prepare_vote();
        for (var passes = 0u; passes < MOST_PASSES; passes++) {
            var this_work = work;
            #if has_whole_loop
            // Or the compiler would keep the first step's loads in registers for the second walk.
            this_work.runs.first = pinned(work.runs.first, thread);
            #endif
            take_steps(&state, this_work, entry);
            if passes + 1u == MOST_PASSES { break; }
            var has_failed = has_overflowed(state.sums);
            #for line in range(lines if anchors else 0)
            has_failed |= (entry != NEVER) & !anchor_held(state.row_maxes[{{ line }}], state.totals[{{ line }}]);
            #endfor
            if !any_thread(has_failed) { break; }
            state = first_state({{ "select(USUAL_GAIN, LOW_GAIN, entry == NEVER)" if can_overflow else "USUAL_GAIN" }});
            entry = NEVER;
        }
    }
    finish(work, state);
    if entry == NEVER { restore_replaced(work); }
}
