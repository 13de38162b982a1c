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
    // The second half of 8-bit codes, or the high bits of 5-bit and 6-bit ones.
    more: vec4<u32>,
    scales: vec2<u32>,
    // The first chunk's number in its row.
    chunk: u32,
}

// Depends on each of a fetch's loads.
fn any_word(raw: Packed) -> u32 { return raw.low.x | raw.more.x | raw.scales.x | raw.scales.y; }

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

fn pair_shifts(word: u32) -> vec4<u32> { return vec4(word, word >> 4u, word >> 8u, word >> 12u); }

// The two words of a chunk of 8-bit codes.
fn byte_words(raw: Packed, index: u32) -> vec2<u32> {
    let words = select(raw.low, raw.more, index >= 2u);
    return select(words.xy, words.zw, index % 2u == 1u);
}

// The 16 bits of `word` that belong to the fetched sub-block.
fn own_half(raw: Packed, word: u32) -> u32 { return word >> ((raw.chunk & 4u) * 4u); }

// An integer code is an f16 subnormal.
const INTEGER_UNIT = 0x1p24f;
