// From scores to weights. No constant is infinite, since a fast-math compiler may assume that no number is.

#include "common/finite.wgsl"

// The three lowest f32: a hidden score, the peak of a row that has seen nothing, and the peak of one whose scores
// have all overflowed. For every rate, each has no weight beside the next, nor the last beside a real score.
const HIDDEN = -0x1.fffffep127f;
const NO_PEAK = -0x1.fffffcp127f;
const LOST_PEAK = -0x1.fffffap127f;
const HIDDEN_BITS = 0xff7fffffu;
const MINUS_INFINITY_BITS = 0xff800000u;
const LOG2_E = 1.4426950409;

#if operands_are == "truncated"
// Weights become bf16 by losing their lower half, which costs no instruction. They are lifted by the mean loss first.
const LOG2_LIFT = 0.00406;
#else
const LOG2_LIFT = 0.0;
#endif
// Weights that become f16 are scaled to the top of its range, which leaves the most room for the small ones.
#set is_narrow = operands_are == "rounded" and dtype == "f16"
const LOG2_TOP = {{ 15 if is_narrow else 0 }}.0;

// By the bits, so that NaN stays NaN.
fn is_empty(mass: f32) -> bool { return bitcast<u32>(mass) == 0u; }
fn inverse_or_zero(mass: f32) -> f32 { return select(1.0 / mass, 0.0, is_empty(mass)); }

// `mass` is the sum of a row's weights where the peak has the weight 1. A row whose scores have all overflowed gets
// NaN, so that it does not pass for one that sees nothing.
fn final_mass(peak: f32, mass: f32) -> f32 { return select(mass, bitcast<f32>(0x7fc00000u | hidden_zero()), is_empty(mass) && peak != NO_PEAK); }

fn lse_bits(peak: f32, mass: f32, magnitude: f32) -> u32 {
    return select(bitcast<u32>(peak * magnitude + log(mass)), MINUS_INFINITY_BITS, is_empty(mass));
}
