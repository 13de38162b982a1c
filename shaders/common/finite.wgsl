// Tests for NaN and infinity by the bits, since some drivers compile as if there were neither.

fn is_finite(value: f32) -> bool { return (bitcast<u32>(value) & 0x7f800000u) != 0x7f800000u; }
fn are_finite(four: vec4<f32>) -> vec4<bool> { return (bitcast<vec4<u32>>(four) & vec4(0x7f800000u)) != vec4(0x7f800000u); }

// The values with zero in place of each NaN and infinity, and the opposite.
fn finite_part(values: Values) -> Values {
    return Values(select(vec4(0.0), values[0], are_finite(values[0])), select(vec4(0.0), values[1], are_finite(values[1])));
}

fn non_finite_part(values: Values) -> Values {
    return Values(select(values[0], vec4(0.0), are_finite(values[0])), select(values[1], vec4(0.0), are_finite(values[1])));
}

// ⌊log2 |value|⌋, which is −127 for zero, and 2 to a power from −126 to 127.
fn exponent_of(value: f32) -> i32 { return i32((bitcast<u32>(value) >> 23u) & 0xffu) - 127; }
fn two_to(exponent: i32) -> f32 { return bitcast<f32>(u32(exponent + 127) << 23u); }
