// The gate in bf16 with each rounding as a multiply-add, where integer steps would take longer than the memory.
// That is exact up to 2^111. Beyond, and at an infinity, it gives no finite value, and the caller must start again.

// 65535·v is rounded where the bits of v's upper half end, to nearest even. Taking it from 65536·v leaves that half.
fn round_quickly(values: vec4<f32>) -> vec4<f32> {
    // A compiler that saw the product would cancel it.
    let rounded = bitcast<vec4<f32>>(bitcast<vec4<u32>>(values * 65535.0) ^ vec4(hidden_zero()));
    return fma(values, vec4(65536.0), -rounded);
}

// Adds the results to `witness`, which so shows whether all were finite.
fn gated_quickly(gate_bits: vec4<u32>, up_bits: vec4<u32>, cutoff: f32, witness: ptr<function, vec4<f32>>) -> vec4<u32> {
    let gate = unpack(gate_bits);
    let up = unpack(up_bits);
    #for half in range(2)
    let y{{ half }} = round_quickly(round_quickly(gelu(round_quickly(max(gate[{{ half }}] - cutoff, vec4(0.0))))) * up[{{ half }}]);
    #endfor
    *witness += y0 + y1;
    return (bitcast<vec4<u32>>(vec4(y0.xz, y1.xz)) >> vec4(16u)) | (bitcast<vec4<u32>>(vec4(y0.yw, y1.yw)) & vec4(0xffff0000u));
}
