// For a kernel in f32 whose `x` is in bf16 or f16.

fn widen(words: vec2<u32>) -> vec4<f32> {
    if !HAS_BF16_TOKENS { return vec4(unpack2x16float(words.x), unpack2x16float(words.y)); }
    return bitcast<vec4<f32>>(vec4(words.x << 16u, words.x & 0xffff0000u, words.y << 16u, words.y & 0xffff0000u));
}
