// From scores to weights, without an infinity: a fast-math compiler may assume that there is none.

// A hidden score, and the peak of a row that has seen nothing. For every rate, the first has no weight beside the
// second, and the second none beside a real score.
const HIDDEN = -0x1p100f;
const NO_PEAK = -0x1p99f;
const MINUS_INFINITY_BITS = 0xff800000u;
const LOG2_E = 1.4426950409;

#if truncates
// Weights become bf16 by losing their lower half, which costs no instruction. They are lifted by the mean loss first.
const LOG2_LIFT = 0.00406;
#else
const LOG2_LIFT = 0.0;
#endif

// By the bits, so that NaN stays NaN.
fn is_empty(mass: f32) -> bool { return bitcast<u32>(mass) == 0u; }
fn inverse_or_zero(mass: f32) -> f32 { return select(1.0 / mass, 0.0, is_empty(mass)); }

// `mass` is the sum of a row's weights where the peak has the weight 1.
fn lse_bits(peak: f32, mass: f32, magnitude: f32) -> u32 {
    return select(bitcast<u32>(peak * magnitude + log(mass)), MINUS_INFINITY_BITS, is_empty(mass));
}
