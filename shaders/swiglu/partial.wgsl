// The partial results: each group's share of a token's result, before the shares are added.
//
// In f16 a share may pass the type's range, and be brought back by another share or by its weight. So there a row has room
// for two chunks for every eight values. Usually only the first is touched, and holds them as f16, times USUAL_SCALE.
// Eight values that do not fit that are kept as f32 in both, and the first then starts with the mark WIDE.

const USUAL_SCALE = 64.0;
const MOST_USUAL_PARTIAL = 65504.0 / USUAL_SCALE;
// A smaller one would lose bits. Only a weight can make those matter.
const LEAST_USUAL_PARTIAL = 0x1p-14f / USUAL_SCALE;
// A signalling NaN, which no conversion gives.
const WIDE = 0x7c01u;

fn second_chunk(first: u32) -> u32 { return first + div_ceil(params.d, 8u); }

// Declares the output `partial`, and put_partial for eight of its values. In the dense block it is the result itself.
#macro partial_output()
{{ output("partial") }}

fn put_partial(row: u32, col: u32, values: Values) {
    if !SCALES_PARTIALS {
        write_partial(partial_row(row), col, params.d, values);
        return;
    }
    let at = partial_row(row) + col / 8u;
    // A maximum could be lost to a NaN beside it.
    let is_large = any((abs(values[0]) > vec4(MOST_USUAL_PARTIAL)) | (abs(values[1]) > vec4(MOST_USUAL_PARTIAL)));
    let is_small = IS_WEIGHTED && any((abs(values[0]) < vec4(LEAST_USUAL_PARTIAL)) | (abs(values[1]) < vec4(LEAST_USUAL_PARTIAL)));
    if !(is_large || is_small) {
        store_partial(at, pack(values * USUAL_SCALE));
        return;
    }
    // To make room for the mark, the first two values each give up their last byte.
    let bits = bitcast<vec4<u32>>(values[0]);
    store_partial(at, vec4(insertBits(bits.x, WIDE, 0u, 16u), insertBits(bits.y, bits.x >> 8u, 0u, 8u), bits.zw));
    store_partial(second_chunk(at), bitcast<vec4<u32>>(values[1]));
}
#endmacro

// Declares an input of partial results. get_NAME takes the chunk that first_of_NAME gave, so that many such loads can be in
// flight before any branch.
#macro partial_input(name)
{{ input(name) }}

fn first_of_{{ name }}(row: u32, col: u32) -> vec4<u32> { return load_{{ name }}({{ name }}_row(row) + col / PER_CHUNK); }

fn get_{{ name }}(row: u32, col: u32, first: vec4<u32>) -> Values {
    let at = {{ name }}_row(row) + col / PER_CHUNK;
    if IS_F32 { return Values(bitcast<vec4<f32>>(first), bitcast<vec4<f32>>(load_{{ name }}(at + 1u))); }
    if !IS_F16 { return unpack(first); }
    if (first.x & 0xffffu) != WIDE { return unpack(first) * (1.0 / USUAL_SCALE); }
    let bits = vec4(insertBits(first.x, first.y << 8u, 0u, 16u), first.y & 0xffffff00u, first.zw);
    return Values(bitcast<vec4<f32>>(bits), bitcast<vec4<f32>>(load_{{ name }}(second_chunk(at))));
}
#endmacro
