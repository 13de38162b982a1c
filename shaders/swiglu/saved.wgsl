// How eight of the a or u that a forward call saves lie in `activations`.
//
// They may lie far outside the range of f16, so there a chunk is scaled by a power of 256. The lowest bit of each of
// its four words holds a bit of that exponent, in place of the last bit of an even value.
#if dtype == "f16"

const WORD_BITS = vec4(0u, 1u, 2u, 3u);
// Cancels the mean loss of that last bit.
const BEFORE_TRUNCATING = vec4(1.00035, 1.0, 1.00035, 1.0);

fn saved_chunk(values: Values) -> vec4<u32> {
    // No product of f16 reaches the largest code, and an infinity wraps to a middling one.
    let code = (max(exponent_of(largest_size(values)) + 57, 0) >> 3u) & 15;
    let factors = BEFORE_TRUNCATING * two_to(64 - 8 * code);
    return (pack(Values(values[0] * factors, values[1] * factors)) & vec4(~1u)) | ((vec4(u32(code)) >> WORD_BITS) & vec4(1u));
}

fn saved_values(chunk: vec4<u32>) -> Values {
    let bits = (chunk & vec4(1u)) << WORD_BITS;
    return unpack(chunk & vec4(~1u)) * two_to(8 * i32(bits.x | bits.y | bits.z | bits.w) - 64);
}
#endif
