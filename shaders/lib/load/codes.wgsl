// The weights as the skinny loop multiplies them: each is (operand * factors.x + ONE * factors.y) / ONE, exactly.
// `right` is 0 or 1, and a constant at each call.

// A power of two so small that no sum of 32 operands times the largest bf16 overflows, and a word with two of it.
const ONE = 0x1p-6f;
const ONES = select(0x24002400u, 0x3c803c80u, IS_BF16);
#if IS_PACKED

const SUM_UNIT = ONE;
const TAKES_ONES = {{ (WEIGHTS[0].packing.codes == "integer" and WEIGHTS[0].packing.bits < 8) | lower }};
const MANTISSA_BITS = select(10u, 7u, IS_BF16);
alias Raw = Packed;

// Quantized weights need no mask: a clamped load repeats that row's own weights, and the left operand is zero there.
fn masked_weights(raw: Raw, count: u32) -> Raw { return raw; }
fn word_of(raw: Raw) -> u32 { return any_word(raw); }
#for source in rights
#set matrix = WEIGHTS[loop.index0]
#set name, bits = matrix.name, matrix.packing.bits

const {{ source }}_HAS_OFFSET = {{ (matrix.packing.codes == "integer") | lower }};
fn fetch_{{ source }}_weights(tile: Tile, offsets: vec2<u32>) -> Raw { return load_packed_{{ source }}(tile, offsets, FETCH_CHUNKS); }
#if matrix.packing.codes == "integer" and bits < 8

// A code becomes the top of ONE's mantissa, which takes a shift and one logical instruction for two.
fn {{ source }}_operand(upper: Raw, lower: Raw, chunk: u32, half: u32, ones: u32) -> LeftFragment {
    const AT = MANTISSA_BITS - {{ bits }}u;
    return make_left(fragment_words({{ name }}_fields(upper, chunk, AT), {{ name }}_fields(lower, chunk, AT), half * MMA_SIZE) | vec4(ones));
}

fn {{ source }}_factors(raw: Raw, chunk: u32) -> vec2<f32> {
    let scale = {{ name }}_scale(raw, chunk, {{ bits }} - 24);
    return vec2(scale.x, fma(scale.y, INTEGER_UNIT / {{ 2 ** bits }}.0, -scale.x));
}
#else

// These codes are decoded first. Their values have at most eight significant bits, which both types hold.
const {{ source }}_UNIT = {{ "1.0 / 4096.0" if matrix.packing.codes == "iq4" else "1.0" }};

fn {{ source }}_operand(upper: Raw, lower: Raw, chunk: u32, half: u32, ones: u32) -> LeftFragment {
    let values = Values({{ name }}_codes(upper, chunk)[half], {{ name }}_codes(lower, chunk)[half]) * {{ source }}_UNIT;
    if IS_BF16 { return truncate_to_left(values); }
    return make_left(pack(values));
}

fn {{ source }}_factors(raw: Raw, chunk: u32) -> vec2<f32> { return {{ name }}_scale(raw, chunk, {{ source }}_gain()) * vec2(ONE / {{ source }}_UNIT, 1.0); }
#endif
#endfor
#else

const SUM_UNIT = 1.0;
const TAKES_ONES = false;
alias Raw = vec4<u32>;

fn masked_weights(raw: Raw, count: u32) -> Raw { return mask_chunk(raw, count); }
fn word_of(raw: Raw) -> u32 { return raw.x; }
#for source in rights

const {{ source }}_HAS_OFFSET = false;
fn fetch_{{ source }}_weights(tile: Tile, offsets: vec2<u32>) -> Raw { return load_{{ source }}(tile, offsets.x + offsets.y); }
fn {{ source }}_operand(upper: Raw, lower: Raw, chunk: u32, half: u32, ones: u32) -> LeftFragment { return make_left(fragment_words(upper, lower, half * MMA_SIZE)); }
fn {{ source }}_factors(raw: Raw, chunk: u32) -> vec2<f32> { return vec2(1.0, 0.0); }
#endfor
#endif
#set last = rights[-1]

fn has_offset(right: u32) -> bool { return select({{ last }}_HAS_OFFSET, right_HAS_OFFSET, right == 0u); }

fn weight_row(right: u32, tile: Tile, col: u32) -> u32 {
    if right == 0u { return right_col_offset(tile, col); }
    return {{ last }}_col_offset(tile, col);
}

fn fetch_weights(right: u32, tile: Tile, row: u32, k: u32) -> Raw {
    if right == 0u { return fetch_right_weights(tile, vec2(row, right_k_offset(tile, k))); }
    return fetch_{{ last }}_weights(tile, vec2(row, {{ last }}_k_offset(tile, k)));
}

// From one half of a chunk of each of a lane's two rows. `ones` is ONES in a register: an instruction takes one constant.
fn weight_operand(right: u32, upper: Raw, lower: Raw, chunk: u32, half: u32, ones: u32) -> LeftFragment {
    if right == 0u { return right_operand(upper, lower, chunk, half, ones); }
    return {{ last }}_operand(upper, lower, chunk, half, ones);
}

fn weight_factors(right: u32, raw: Raw, chunk: u32) -> vec2<f32> {
    if right == 0u { return right_factors(raw, chunk); }
    return {{ last }}_factors(raw, chunk);
}
