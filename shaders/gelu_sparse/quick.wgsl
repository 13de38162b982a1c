// The gate in bf16 with each rounding as a multiply-add, where integer steps would take longer than the memory.
// That is exact up to 2^111. Beyond, and at an infinity, it gives no finite value, and the caller must start again.

// 65535·v is rounded where the bits of v's upper half end, to nearest even. Taking it from 65536·v leaves that half.
fn round_quickly(values: vec4<f32>) -> vec4<f32> { return fma(values, vec4(65536.0), -opaque(values * 65535.0)); }

// Adds the results to `witness`, which so shows whether all were finite.
fn quick_chunk(gate: Values, up: Values, cutoff: f32, witness: ptr<function, vec4<f32>>) -> vec4<u32> {
    let low = round_quickly(round_quickly(gelu(round_quickly(max(gate[0] - cutoff, vec4(0.0))))) * up[0]);
    let high = round_quickly(round_quickly(gelu(round_quickly(max(gate[1] - cutoff, vec4(0.0))))) * up[1]);
    *witness += low + high;
    let even = bitcast<vec4<u32>>(vec4(low.xz, high.xz));
    return (even >> vec4(16u)) | (bitcast<vec4<u32>>(vec4(low.yw, high.yw)) & vec4(0xffff0000u));
}
