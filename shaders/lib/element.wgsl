// The element type. Memory moves in chunks of 16 bytes, and arithmetic is f32.

const PER_CHUNK = select(8u, 4u, IS_F32);

#if not IS_F32
#if IS_BF16
fn unpack_pair(word: u32) -> vec2<f32> { return bitcast<vec2<f32>>(vec2(word << 16u, word & 0xffff0000u)); }

// The upper halves are the values, rounded to nearest even. A NaN needs `as_is`, or it may carry into its sign.
fn round_bits(pair: vec2<f32>, as_is: vec2<bool>) -> vec2<u32> {
    let bits = bitcast<vec2<u32>>(pair);
    let ties_down = (bits & vec2(0x1ffffu)) == vec2(0x8000u);
    return select(bits + 0x8000u, bits, ties_down | as_is);
}

// Arithmetic gives only quiet NaNs, which show in their upper half.
fn pack_pair(pair: vec2<f32>) -> u32 {
    let rounded = round_bits(pair, bitcast<vec2<u32>>(pair) * 2u > vec2(0xff000000u));
    return (rounded.x >> 16u) | (rounded.y & 0xffff0000u);
}

// round_to_element, in fewer steps, for values that are not NaN.
fn round_numbers(values: vec4<f32>) -> vec4<f32> {
    let rounded = vec4(round_bits(values.xy, vec2(false)), round_bits(values.zw, vec2(false)));
    return bitcast<vec4<f32>>(rounded & vec4(0xffff0000u));
}
#else
fn unpack_pair(word: u32) -> vec2<f32> { return unpack2x16float(word); }

// Rounds to nearest even.
fn pack_pair(pair: vec2<f32>) -> u32 {
    #if NATIVE_ROUNDING
    return pack2x16float(pair);
    #else
    let bits = bitcast<vec2<u32>>(pair);
    let size = bits & vec2(0x7fffffffu);
    let normal = (size - 0x38000000u + 0xfffu + ((size >> vec2(13u)) & vec2(1u))) >> vec2(13u);
    let subnormal = vec2<u32>(round(bitcast<vec2<f32>>(min(size, vec2(0x38800000u))) * 16777216.0));
    let magnitude = select(min(normal, vec2(0x7c00u)), subnormal, size < vec2(0x38800000u));
    let rounded = magnitude | ((bits >> vec2(16u)) & vec2(0x8000u));
    let halves = select(rounded, vec2(0x7fffu), size > vec2(0x7f800000u));
    return halves.x | (halves.y << 16u);
    #endif
}
#endif

fn unpack(chunk: vec4<u32>) -> Values {
    return Values(vec4(unpack_pair(chunk.x), unpack_pair(chunk.y)), vec4(unpack_pair(chunk.z), unpack_pair(chunk.w)));
}

fn pack(values: Values) -> vec4<u32> {
    return vec4(pack_pair(values[0].xy), pack_pair(values[0].zw), pack_pair(values[1].xy), pack_pair(values[1].zw));
}

// The values that the element type would store.
fn round_to_element(values: vec4<f32>) -> vec4<f32> {
    // A compiler may drop a conversion to f16 and back, unless it cannot see that the bits stay the same.
    let zero = select(0u, hidden_zero(), IS_F16);
    return vec4(unpack_pair(pack_pair(values.xy) ^ zero), unpack_pair(pack_pair(values.zw) ^ zero));
}

// Zeroes all but a chunk's first `count` elements.
fn mask_chunk(chunk: vec4<u32>, count: u32) -> vec4<u32> {
    let place = vec4(0u, 2u, 4u, 6u);
    let low = select(vec4(0u), vec4(0xffffu), place < vec4(count));
    return chunk & select(low, vec4(0xffffffffu), place + 1u < vec4(count));
}
#else
// A chunk of f32 fills only the first four values.
fn unpack(chunk: vec4<u32>) -> Values { return Values(bitcast<vec4<f32>>(chunk), vec4(0.0)); }
fn pack(values: Values) -> vec4<u32> { return bitcast<vec4<u32>>(values[0]); }
fn round_to_element(values: vec4<f32>) -> vec4<f32> { return values; }

fn mask_chunk(chunk: vec4<u32>, count: u32) -> vec4<u32> {
    return select(vec4(0u), chunk, vec4(0u, 1u, 2u, 3u) < vec4(count));
}
#endif

#if not IS_BF16
fn round_numbers(values: vec4<f32>) -> vec4<f32> { return round_to_element(values); }
#endif
