// The decoder of the quantized tensor `{{ name }}`. packed.wgsl has what all formats share.
#set packing = matrix.packing
// The bits of a code in its planes of four, two and one.
#set fours, twos, ones = packing.bits % 8 // 4 * 4, packing.bits % 4 // 2 * 2, packing.bits % 2

// The address of the `index`th 16 bytes of the row at `row`.
fn {{ name }}_within(row: u32, index: u32) -> u32 { return row + (index + index / CELL_CHUNKS * CELL_CHUNKS * {{ panel_rows - 1 }}u); }

// Word `index` of that row.
fn {{ name }}_word(piece: u32, row: u32, index: u32) -> u32 {
    let address = {{ name }}_within(row, index / 4u);
    #if matrix.is_array
    return {{ name }}[piece].contents[address][index % 4u];
    #else
    #for piece in range(matrix.pieces - 1, 0, -1)
    #if matrix.picks_piece
    if piece == {{ piece }}u { return {{ name }}_{{ piece }}[address][index % 4u]; }
    #else
    if address >= {{ piece }}u * {{ name }}_piece_size() { return {{ name }}_{{ piece }}[address - {{ piece }}u * {{ name }}_piece_size()][index % 4u]; }
    #endif
    #endfor
    return {{ name }}[address][index % 4u];
    #endif
}

// The `count` chunks around `within`, of a row of `cols` weights. `count` is a constant.
fn fetch_packed_{{ name }}(piece: u32, row: u32, cols: u32, within: u32, count: u32) -> Packed {
    var raw: Packed;
    raw.chunk = within / count * count;
    let sub_block = within / 4u;
    let sub_blocks = div_ceil(cols, 32u);
    #if packing.bits == 8
    if count == 1u {
        raw.low = vec4({{ name }}_word(piece, row, 2u * within), {{ name }}_word(piece, row, 2u * within + 1u), 0u, 0u);
    } else {
        raw.low = fetch_{{ name }}(piece, {{ name }}_within(row, raw.chunk / 2u));
    }
    if count == 4u { raw.more = fetch_{{ name }}(piece, {{ name }}_within(row, raw.chunk / 2u) + 1u); }
    #elif fours
    if count == 4u {
        raw.low = fetch_{{ name }}(piece, {{ name }}_within(row, sub_block));
    } else {
        raw.low.x = {{ name }}_word(piece, row, raw.chunk);
    }
    if count == 2u { raw.low.y = {{ name }}_word(piece, row, raw.chunk + 1u); }
    #endif
    #if twos
    raw.more.x = {{ name }}_word(piece, row, {{ fours }}u * sub_blocks + raw.chunk / 2u);
    if count == 4u { raw.more.y = {{ name }}_word(piece, row, {{ fours }}u * sub_blocks + raw.chunk / 2u + 1u); }
    #endif
    #if ones
    raw.more.z = {{ name }}_word(piece, row, {{ fours + twos }}u * sub_blocks + sub_block);
    #endif
    let scales = {{ packing.bits }}u * sub_blocks;
    #if packing.scales == "nested_byte"
    let factor = scales + sub_block / 8u * 3u;
    raw.scales = vec2({{ name }}_word(piece, row, factor + 1u + sub_block % 8u / 4u), {{ name }}_word(piece, row, factor));
    #elif packing.scales in ["nested_pair", "nested_signed", "nested_nibbles"]
    let factors = scales + sub_block / 8u * 5u;
    raw.scales = vec2({{ name }}_word(piece, row, factors + 1u + sub_block % 4u), {{ name }}_word(piece, row, factors));
    #else
    raw.scales.x = {{ name }}_word(piece, row, scales + sub_block / {{ {"half": 2, "half_pair": 1, "power": 4, "float": 4}[packing.scales] }}u);
    #endif
    return raw;
}

const {{ name }}_ODD_UNIT = {{ 0.0625 if packing.codes == "integer" and packing.bits == 4 else 1.0 }}f;

// The codes of chunk `index` of a fetch, if they have under eight bits, from bit `at` of each half of a word on.
fn {{ name }}_fields(raw: Packed, index: u32, at: u32) -> vec4<u32> {
    return pair_bits(raw.low[index], {{ fours }}u, at)
        | pair_bits(raw.more[index / 2u] >> ((raw.chunk + index) % 2u * 2u), {{ twos }}u, at + {{ fours }}u)
        | pair_bits(raw.more.z >> (raw.chunk % 4u + index), {{ ones }}u, at + {{ fours + twos }}u);
}

// Their values.
fn {{ name }}_codes(raw: Packed, index: u32) -> Values {
    #if packing.codes == "fp4"
    let word = raw.low[index];
    let signs = vec2(word << 1u, word << 2u) & vec2(0x80008000u);
    let sizes = vec2(word << 6u, word << 9u) & vec2(0x0e000e00u);
    return code_values(vec4(vec2(word, word << 3u) & vec2(0x8e008e00u), signs | sizes));
    #elif packing.codes == "fp8"
    let words = byte_words(raw, index);
    let first = words & vec2(0xbf80bf80u);
    let second = ((words << vec2(1u)) & vec2(0x80008000u)) | ((words << vec2(7u)) & vec2(0x3f803f80u));
    return code_values(vec4(first.x, second.x, first.y, second.y));
    #elif packing.bits == 8
    let words = byte_words(raw, index);
    return code_values(vec4(words.x, words.x >> 8u, words.y, words.y >> 8u) & vec4(0x00ff00ffu));
    #elif packing.codes == "iq4"
    let codes = code_values({{ name }}_fields(raw, index, 0u));
    return Values(iq4_values(codes[0]), iq4_values(codes[1]));
    #elif packing.bits == 4
    let words = vec2(raw.low[index], raw.low[index] >> 8u);
    return code_values(words.xxyy & vec4(0x000f000fu, 0x00f000f0u, 0x000f000fu, 0x00f000f0u));
    #else
    return code_values({{ name }}_fields(raw, index, 0u));
    #endif
}

// Every weight is below 2 to this power. A launch puts it where other tensors have their rows.
fn {{ name }}_exponent() -> i32 { return bitcast<i32>({{ name }}_rows()); }

// The gain that keeps the scales and weights clear of the ends of f32. Those with f16 scales need none.
#if packing.codes in ["integer", "iq4"]
fn {{ name }}_wide_gain() -> i32 { return 0; }
#else
fn {{ name }}_wide_gain() -> i32 { return select(0, -16 * sign({{ name }}_exponent()), abs({{ name }}_exponent()) > 100); }
#endif

// Times 2 to the power of `gain`.
fn {{ name }}_scale(raw: Packed, index: u32, gain: i32) -> vec2<f32> {
    let unit = two_to(gain);
    // A word of nested scales has two bytes for each of two sub-blocks, four apart. This chunk's half has the second of these.
    let bytes = raw.scales.x >> (raw.chunk & 16u);
    let byte = (raw.chunk + index) % 4u / 2u;
    #if packing.scales == "half" and packing.codes == "iq4"
    return vec2(unpack2x16float(own_half(raw, raw.scales.x)).x * unit, 0.0);
    #elif packing.scales == "nested_byte"
    return vec2(unpack2x16float(raw.scales.y).x * signed_byte(raw.scales.x, raw.chunk % 16u / 4u) * unit, 0.0);
    #elif packing.scales == "nested_nibbles"
    return unpack2x16float(raw.scales.y) * (vec2(INTEGER_UNIT, -1.0) * unit) * vec2<f32>((vec2(bytes, bytes >> 4u) >> vec2(8u * byte)) & vec2(15u));
    #elif packing.scales == "half"
    return unpack2x16float(own_half(raw, raw.scales.x)).x * (vec2(INTEGER_UNIT, -{{ packing.centre }}.0) * unit);
    #elif packing.scales == "half_pair"
    return unpack2x16float(raw.scales.x) * (vec2(INTEGER_UNIT, 1.0) * unit);
    #elif packing.scales == "nested_pair"
    return unpack2x16float(raw.scales.y) * (vec2(INTEGER_UNIT, -1.0) * unit) * vec2<f32>(vec2(bytes, bytes >> 8u) & vec2(0xffu));
    #elif packing.scales == "nested_signed"
    return unpack2x16float(raw.scales.y).x * signed_byte(bytes, byte) * (vec2(INTEGER_UNIT, -{{ packing.centre }}.0) * unit);
    #elif packing.scales == "power"
    let exponent = (raw.scales.x >> ((raw.chunk & 12u) * 2u)) & 0xffu;
    return vec2(bitcast<f32>(max(i32(exponent) + (14 + gain), 0) << 23u), 0.0);
    #else
    return vec2(bitcast<f32>(raw.scales.x) * (256.0 * unit), 0.0);
    #endif
}

// Chunk `index` of a fetch, in f32.
fn {{ name }}_values(raw: Packed, index: u32, gain: i32) -> Values {
    return scaled({{ name }}_codes(raw, index), {{ name }}_scale(raw, index, gain), {{ name }}_ODD_UNIT);
}
