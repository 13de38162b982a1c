// The steps that the sparse softmax kernels share.

// A fast-math compiler, as Metal's is, may assume that no float is infinite, and fold away one that it can see.
fn minus_infinity_bits() -> u32 { return 0xff800000u | hidden_zero(); }
fn minus_infinity() -> f32 { return bitcast<f32>(minus_infinity_bits()); }

// What to subtract from a row's logits. A row of only −∞ subtracts nothing, and so gives zeros.
fn pivot_of(row_max: f32) -> f32 { return select(row_max, 0.0, bitcast<u32>(row_max) == minus_infinity_bits()); }

fn splat(value: f32) -> Values { return Values(vec4(value), vec4(value)); }
fn exponentials(values: Values) -> Values { return Values(exp(values[0]), exp(values[1])); }
fn largest(values: Values) -> f32 { return max_of_four(max(values[0], values[1])); }
fn total(values: Values) -> f32 { return sum_of_four(values[0] + values[1]); }

// From (Σ y·dy, Σ y). Σ y is 1 but for the rounding of y, which would swamp the gradient of a row with one large entry.
fn mean_gradient(sums: vec2<f32>) -> f32 { return sums.x * inverse_or_zero(sums.y); }
