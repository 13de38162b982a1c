// The hidden value, from gate and up.

#include "lib/silu.wgsl"

#if LIMIT is not none
// min and max would turn a NaN into the limit.
fn at_most_limit(value: vec4<f32>) -> vec4<f32> {
    let is_number = (bitcast<vec4<u32>>(value) & vec4(0x7fffffffu)) <= vec4(0x7f800000u);
    return select(value, min(value, vec4(LIMIT)), is_number);
}

fn activate(a: vec4<f32>, u: vec4<f32>) -> vec4<f32> {
    let gate = at_most_limit(a);
    return (1.0 - at_most_limit(-at_most_limit(u))) * gate * sigmoid(1.702 * gate);
}
#else
fn activate(a: vec4<f32>, u: vec4<f32>) -> vec4<f32> { return silu(a) * u; }
#endif
