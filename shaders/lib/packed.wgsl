// What the decoders of quantized weights share. crates/gpu/src/quant/packing.rs describes a row.
//
// A sub-block is 32 weights, or four chunks of eight. A fetch takes one, two or four chunks of one sub-block.
// A weight is code * scale.x + scale.y. Codes become numbers as the bits of an f16, which costs a shift and a mask
// for two. That leaves them a power of two too small, and the scale makes up for it.

// The rows of a panel take turns in cells of this many 16-byte addresses.
const CELL_CHUNKS = 4u;

// Members that a format does not use fold away.
struct Packed {
    low: vec4<u32>,
    // The second half of 8-bit codes; or in x and y the plane of two bits, and in z that of one.
    more: vec4<u32>,
    scales: vec2<u32>,
    // The first chunk's number in its row.
    chunk: u32,
}

// Depends on each of a fetch's loads.
fn any_word(raw: Packed) -> u32 { return raw.low.x | raw.more.x | raw.more.z | raw.scales.x | raw.scales.y; }

fn code_values(halves: vec4<u32>) -> Values {
    return Values(
        vec4(unpack2x16float(halves.x), unpack2x16float(halves.y)),
        vec4(unpack2x16float(halves.z), unpack2x16float(halves.w)),
    );
}

// A format may leave every other pair of codes larger, to save their shifts. `odd_unit` makes up for that.
fn scaled(codes: Values, scale: vec2<f32>, odd_unit: f32) -> Values {
    var odd = scale.x;
    if odd_unit != 1.0 { odd = bitcast<f32>(bitcast<u32>(odd * odd_unit) ^ hidden_zero()); }
    let factors = vec4(scale.xx, odd, odd);
    return Values(fma(codes[0], factors, scale.yyyy), fma(codes[1], factors, scale.yyyy));
}

// Each pair has four bits in each half of `word`. This moves the lowest `width` of them to bit `at` of their half.
fn pair_bits(word: u32, width: u32, at: u32) -> vec4<u32> {
    let places = vec4(0u, 4u, 8u, 12u);
    let lower = min(places, vec4(at));
    return ((vec4(word) >> (places - lower)) << (at - lower)) & vec4((((1u << width) - 1u) * 0x10001u) << at);
}

// The two words of a chunk of 8-bit codes.
fn byte_words(raw: Packed, index: u32) -> vec2<u32> {
    let words = select(raw.low, raw.more, index >= 2u);
    return select(words.xy, words.zw, index % 2u == 1u);
}

// The 16 bits of `word` that belong to the fetched sub-block.
fn own_half(raw: Packed, word: u32) -> u32 { return word >> ((raw.chunk & 4u) * 4u); }

// An integer code is an f16 subnormal.
const INTEGER_UNIT = 0x1p24f;

// IQ4_NL's sixteen values. This polynomial is within 0.44 of each, and takes fewer instructions than a table in registers.
fn iq4_values(subnormals: vec4<f32>) -> vec4<f32> {
    let codes = subnormals * INTEGER_UNIT;
    let cubic = fma(fma(fma(codes, vec4(0.00158604282), vec4(0.0310864393)), codes, vec4(-1.37192704)), codes, vec4(24.1738303));
    return round(fma(cubic, codes, vec4(-126.56701)));
}

// Byte `index` of a word, with its sign.
fn signed_byte(word: u32, index: u32) -> f32 { return f32(bitcast<i32>(word << (24u - 8u * index)) >> 24u); }
