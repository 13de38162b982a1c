// The steps that the sparse softmax kernels share.

// A fast-math compiler, as Metal's is, may assume that no float is infinite, and fold away one that it can see.
fn minus_infinity_bits() -> u32 { return 0xff800000u | hidden_zero(); }
fn minus_infinity() -> f32 { return bitcast<f32>(minus_infinity_bits()); }

// What to subtract from a row's logits. A row of only −∞ subtracts nothing, and so gives zeros.
fn pivot_of(row_max: f32) -> f32 { return select(row_max, 0.0, bitcast<u32>(row_max) == minus_infinity_bits()); }

// 1 / sum, but 0 for an empty sum. The test is on the bits so that NaN stays NaN.
fn inverse_or_zero(sum: f32) -> f32 { return select(1.0 / sum, 0.0, bitcast<u32>(sum) == 0u); }

fn splat(value: f32) -> Values { return Values(vec4(value), vec4(value)); }
fn times(a: Values, b: Values) -> Values { return Values(a[0] * b[0], a[1] * b[1]); }
fn exponentials(values: Values) -> Values { return Values(exp(values[0]), exp(values[1])); }

fn largest(values: Values) -> f32 {
    let four = max(values[0], values[1]);
    return max(max(four.x, four.y), max(four.z, four.w));
}

fn total(values: Values) -> f32 {
    let four = values[0] + values[1];
    return (four.x + four.y) + (four.z + four.w);
}

// (Σ y·dy, Σ y) over eight entries.
fn gradient_sums(outputs: Values, gradients: Values) -> vec2<f32> {
    return vec2(total(times(outputs, gradients)), total(outputs));
}

// Σ y·dy. Σ y is 1 but for the rounding of y, which would swamp the gradient of a row with one large entry.
fn mean_gradient(sums: vec2<f32>) -> f32 { return sums.x * inverse_or_zero(sums.y); }
