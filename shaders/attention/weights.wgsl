// From scores to weights. No constant is infinite, since a fast-math compiler may assume that no number is.

// The three lowest f32: a hidden score, the max of a row that has seen nothing, and the max of one whose scores
// have all overflowed. For every rate, each has no weight beside the next, nor the last beside a real score.
const HIDDEN = -0x1.fffffep127f;
const NO_MAX = -0x1.fffffcp127f;
const LOST_MAX = -0x1.fffffap127f;
const HIDDEN_BITS = 0xff7fffffu;
const MINUS_INFINITY_BITS = 0xff800000u;
const LOG2_E = 1.4426950409;

// With TRUNCATES_WEIGHTS they become bf16 by losing their lower half, which costs no instruction. They are lifted by the
// mean loss first.
const LOG2_LIFT = select(0.0, 0.00406, TRUNCATES_WEIGHTS);
// Weights that become f16 are scaled to the top of its range, which leaves the most room for the small ones.
const HAS_F16_WEIGHTS = ROUNDS_WEIGHTS && IS_F16;
const LOG2_TOP = select(0.0, 15.0, HAS_F16_WEIGHTS);

// By the bits, so that NaN stays NaN.
fn is_empty(row_sum: f32) -> bool { return bitcast<u32>(row_sum) == 0u; }

// `row_sum` is the sum of a row's weights where the row max has the weight 1. A row whose scores have all overflowed gets
// NaN, so that it does not pass for one that sees nothing.
fn final_sum(row_max: f32, row_sum: f32) -> f32 { return select(row_sum, bitcast<f32>(0x7fc00000u | hidden_zero()), is_empty(row_sum) && row_max != NO_MAX); }

fn finite_part(values: Values) -> Values {
    return Values(select(vec4(0.0), values[0], are_finite(values[0])), select(vec4(0.0), values[1], are_finite(values[1])));
}

fn non_finite_part(values: Values) -> Values {
    return Values(select(values[0], vec4(0.0), are_finite(values[0])), select(values[1], vec4(0.0), are_finite(values[1])));
}
