// For a kernel in f32 whose `x` has the 16-bit type `narrow_tokens`.

fn widen(words: vec2<u32>) -> vec4<f32> {
    #if narrow_tokens == "bf16"
    return bitcast<vec4<f32>>(vec4(words.x << 16u, words.x & 0xffff0000u, words.y << 16u, words.y & 0xffff0000u));
    #else
    return vec4(unpack2x16float(words.x), unpack2x16float(words.y));
    #endif
}
