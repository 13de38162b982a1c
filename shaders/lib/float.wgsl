// Arithmetic on f32. NaN and infinity are found by their bits, since some drivers compile as if there were neither.

// Eight neighbours in a row, four to a column of the matrix.
alias Values = mat2x4<f32>;

fn is_nan(value: f32) -> bool { return (bitcast<u32>(value) & 0x7fffffffu) > 0x7f800000u; }
fn are_nan(four: vec4<f32>) -> vec4<bool> { return (bitcast<vec4<u32>>(four) & vec4(0x7fffffffu)) > vec4(0x7f800000u); }
fn is_finite(value: f32) -> bool { return (bitcast<u32>(value) & 0x7f800000u) != 0x7f800000u; }
fn are_finite(four: vec4<f32>) -> vec4<bool> { return (bitcast<vec4<u32>>(four) & vec4(0x7f800000u)) != vec4(0x7f800000u); }

// ⌊log2 |value|⌋, which is −127 for zero, and 2 to a power from −126 to 127.
fn exponent_of(value: f32) -> i32 { return i32((bitcast<u32>(value) >> 23u) & 0xffu) - 127; }
fn two_to(exponent: i32) -> f32 { return bitcast<f32>(u32(exponent + 127) << 23u); }

// The same values. The compiler cannot see that they are, so it cannot regroup or cancel the arithmetic around them.
fn opaque(four: vec4<f32>) -> vec4<f32> { return bitcast<vec4<f32>>(bitcast<vec4<u32>>(four) ^ vec4(hidden_zero())); }

// 1 / sum, but 0 for an empty sum. NaN stays NaN.
fn inverse_or_zero(sum: f32) -> f32 { return select(1.0 / sum, 0.0, bitcast<u32>(sum) == 0u); }

fn max_of_four(four: vec4<f32>) -> f32 { return max(max(four.x, four.y), max(four.z, four.w)); }
fn sum_of_four(four: vec4<f32>) -> f32 { return (four.x + four.y) + (four.z + four.w); }
fn times(left: Values, right: Values) -> Values { return Values(left[0] * right[0], left[1] * right[1]); }
fn dot_values(left: Values, right: Values) -> f32 { return dot(left[0], right[0]) + dot(left[1], right[1]); }

// Replaces all but the first `count` values with zero.
fn keep_first(values: Values, count: u32) -> Values {
    let place = vec4(0u, 1u, 2u, 3u);
    return Values(select(vec4(0.0), values[0], place < vec4(count)), select(vec4(0.0), values[1], place + 4u < vec4(count)));
}
