// o = softmax(scale · q·kᵀ) · v and its lse, with a running softmax.
// q and o are [B, H, M, d], k and v are [B, Hkv, N, d], unless order.wgsl says otherwise, and lse is [B, H, M].
// A workgroup owns one tile of query rows.
//
// The first pass over the keys takes short cuts. Matrix units leave hidden values unguarded. As bf16 has the range of f32,
// there the row max is frozen once every row has one. Only if a sum is then not finite, or a row's weights have grown too
// large, is there a second pass without short cuts. If the sums overflow even so, a last pass takes smaller weights.

#include "attention/loop.wgsl"
{{ input("lengths", "i32") }}
#if ALWAYS_REDUCES
fn finish_row(rows: Rows, row: u32, row_max: f32, row_sum: f32, stores: bool) -> f32 { return 1.0; }
#else
#include "attention/lse.wgsl"
#endif

const O = 0u;
#set freezes_max = HAS_UNMASKED_LOOP and IS_BF16 and not HAS_MASK and SUBGROUP_SPLITS == 1
const FREEZES_MAX = {{ freezes_max | lower }};
const CAN_OVERFLOW = !IS_F16;
// A row keeps its max until a score would weigh more than 2 to this power, so most steps rescale nothing.
// f16 has little range to spare for it, and its unmasked loop rescales every time.
const HEADROOM = select(6.0, select(3.0, 0.0, HAS_UNMASKED_LOOP), HAS_F16_WEIGHTS);
// log2 of the weight of a row's max. At the low one, the weights of the longest row sum to less than 1.
const USUAL_GAIN = select(0.0, LOG2_TOP - HEADROOM, HAS_F16_WEIGHTS);
const LOW_GAIN = -30.0 - HEADROOM;

fn stated_length(key_head: u32) -> i32 { return load_lengths(lengths_row(0u) + key_head / params.key_heads); }

// `row_sum` has only this thread's weights.
struct State { acc: Accumulators, row_max: PerRow, row_sum: PerRow, gain: f32 }

fn first_state(gain: f32) -> State { return State(Accumulators(), in_every_row(NO_MAX), PerRow(), gain); }
fn lacks_a_max(row_max: PerRow) -> bool { return any(as_vector(row_max) == vec4(NO_MAX)); }

fn update_max(state: ptr<function, State>, scores: Scores) {
    let headroom = HEADROOM / params.rate;
    var maxes = own_maxes(scores);
    #if not HAS_UNMASKED_LOOP
    if !any_thread(any(as_vector(maxes) - as_vector(state.row_max) > vec4(headroom)) | lacks_a_max(state.row_max)) { return; }
    #endif
    @unroll for (var i = 0u; i < THREAD_ROWS; i++) {
        if CAN_OVERFLOW && maxes[i] <= HIDDEN {
            var has_overflow = false;
            @unroll for (var v = 0u; v < THREAD_VECTORS; v++) { has_overflow |= any(bitcast<vec4<u32>>(scores[i][v]) == vec4(MINUS_INFINITY_BITS)); }
            maxes[i] = select(HIDDEN, LOST_MAX, has_overflow);
        }
    }
    maxes = row_maxes(maxes);
    var rescales: PerRow;
    @unroll for (var i = 0u; i < THREAD_ROWS; i++) {
        let before = state.row_max[i];
        state.row_max[i] = select(before, maxes[i], maxes[i] - before > headroom);
        rescales[i] = exp2((before - state.row_max[i]) * params.rate);
        state.row_sum[i] *= rescales[i];
    }
    state.acc = scale_rows(state.acc, rescales);
}

fn weights_of(scores: vec4<f32>, row_max: f32, gain: f32, is_frozen: bool) -> vec4<f32> {
    // This takes one instruction fewer for each score.
    if is_frozen { return exp2(fma(scores, vec4(params.rate), vec4(fma(-row_max, params.rate, LOG2_LIFT)))); }
    return exp2(fma(scores - row_max, vec4(params.rate), vec4(LOG2_LIFT + gain)));
}

// Whether the sum is far from overflowing, and that offset is exact to a small part of a weight's rounding.
fn suits_frozen_max(row_max: f32, row_sum: f32) -> bool { return row_sum <= 0x1p64f && (row_max == NO_MAX || abs(row_max * params.rate) <= 0x1p12f); }

fn add_step(state: ptr<function, State>, unguarded: Loaded, rows: RowOperands, tile: Tile, step: Step, mode: Mode) {
    var loaded = unguarded;
    if mode.entry == NEVER && mode.is_masked { loaded = guarded(loaded); }
    var scores = masked_scores(rows, loaded, tile, step, mode.is_masked);
    #if freezes_max
    if !mode.in_unmasked_loop {
        if any_lane(lacks_a_max(state.row_max) | (mode.entry == NEVER)) { update_max(state, scores); }
    }
    #else
    update_max(state, scores);
    #endif
    @unroll for (var v = 0u; v < THREAD_VECTORS; v++) {
        @unroll for (var i = 0u; i < THREAD_ROWS; i++) {
            scores[i][v] = weights_of(scores[i][v], state.row_max[i], state.gain, FREEZES_MAX && mode.in_unmasked_loop);
            state.row_sum[i] += sum_of_four(scores[i][v]);
        }
    }
    state.acc = add_weighted(DO_OR_V, state.acc, scores, loaded, tile, step);
}

fn finish(tile: Tile, state: State) {
    let sums = row_sums(state.row_sum);
    var factors: PerRow;
    @unroll for (var i = 0u; i < THREAD_ROWS; i++) {
        let row = thread_row(i);
        let sum = select(sums[i], final_sum(state.row_max[i], sums[i]), tile.slot == NO_SLOT);
        let row_sum = sum * exp2(-LOG2_LIFT - state.gain);
        factors[i] = exp2(LOG2_LIFT) * inverse_or_zero(sum);
        let stores = leads_rows() && has_row(tile.rows, row);
        if tile.slot == NO_SLOT {
            factors[i] *= finish_row(tile.rows, row, state.row_max[i], row_sum, stores);
        } else if stores {
            put_partial(partial_address(tile.slot, row) + PARTIAL_CHUNKS - 1u, vec4(state.row_max[i], row_sum, 0.0, 0.0));
        }
    }
    store_rows(O, tile, state.acc, factors);
}

fn attend(tile: Tile) {
    var state = first_state(USUAL_GAIN);
    // An unmasked step gives every row a max.
    var entry = select(select(NEVER, AT_ONCE, USES_MATRICES), AFTER_AN_UNMASKED_STEP, FREEZES_MAX);
    if tile.segments.first < tile.segments.end {
        prepare_vote();
        for (var passes = 0u; passes < MOST_PASSES; passes++) {
            var this_pass = tile;
            #if HAS_UNMASKED_LOOP
            // Otherwise the compiler would keep the first step's loads in registers for the second pass.
            this_pass.segments.first = pinned(tile.segments.first);
            #endif
            take_steps(&state, this_pass, entry);
            if passes + 1u == MOST_PASSES { break; }
            var has_failed = has_overflowed(state.acc);
            @unroll for (var i = 0u; i < select(0u, THREAD_ROWS, FREEZES_MAX); i++) {
                has_failed |= (entry != NEVER) & !suits_frozen_max(state.row_max[i], state.row_sum[i]);
            }
            if !any_thread(has_failed) { break; }
            state = first_state(select(USUAL_GAIN, LOW_GAIN, CAN_OVERFLOW && entry == NEVER));
            entry = NEVER;
        }
    }
    finish(tile, state);
    if entry == NEVER { restore_replaced(tile); }
}
