// Quantized right operands. They are the kernel's `weights`, in order: a line is a row's address, and tile.depth
// its length. They need no mask, since a clamped fetch repeats that row's own weights and the left operand is zero.

alias PackedRaw = Packed;

fn keep_packed(raw: Packed, kept: vec2<u32>) -> Packed { return raw; }
#if tiling.fragment is defined and IS_BF16

// Truncating is several instructions shorter than rounding. This factor cancels its mean error, and leaves a value
// that bf16 holds as it is.
const BEFORE_PACKING = 1.002818;

fn pack_weights(values: Values) -> vec4<u32> {
    let low = bitcast<vec4<u32>>(vec4(values[0].xz, values[1].xz));
    let high = bitcast<vec4<u32>>(vec4(values[0].yw, values[1].yw));
    return (low >> vec4(16u)) | (high & vec4(0xffff0000u));
}
#elif tiling.fragment is defined

const BEFORE_PACKING = 1.0;

fn pack_weights(values: Values) -> vec4<u32> { return pack(values); }
#endif
#set is_narrow = tiling.fragment is defined and IS_F16
#if is_narrow

fn has_too_large_weights() -> bool { return {% for matrix in WEIGHTS if matrix.packing %}({{ matrix.name }}_exponent() > 15) | {% endfor %}false; }

#include "gemm/loaders/exact.wgsl"
#endif
#for operand in rights if operands.packings[(operand == "second") | int]
#set name = WEIGHTS[-1 if operand == "second" else 0].name

fn fetch_packed_{{ operand }}(tile: Tile, line: u32, k: u32, count: u32) -> Packed {
    return fetch_packed_{{ name }}(tile.piece, line, tile.depth, k * PER_CHUNK / 8u, count);
}

// The weights are multiplied as 2 to this power times their values. For f16 matrices it puts the largest at the top
// of their range, so that small ones keep their precision.
fn {{ operand }}_gain() -> i32 {
    #if is_narrow
    return select(15 - max({{ name }}_exponent(), -100), {{ name }}_wide_gain(), has_too_large_weights());
    #else
    return {{ name }}_wide_gain();
    #endif
}

fn exact_{{ operand }}(raw: Packed, index: u32) -> Values { return {{ name }}_values(raw, index, {{ operand }}_gain()); }
#if tiling.fragment is defined

// The scale is hidden, or NVIDIA's compiler would apply its constant factors to each weight instead.
fn unpacked_{{ operand }}(raw: Packed, index: u32) -> Values {
    let scale = bitcast<vec2<u32>>({{ name }}_scale(raw, index, {{ operand }}_gain()) * BEFORE_PACKING) ^ vec2(hidden_zero(), 0u);
    return scaled({{ name }}_codes(raw, index), bitcast<vec2<f32>>(scale), {{ name }}_ODD_UNIT);
}

// Chunk `index` of a fetch, in the element type.
fn decode_{{ operand }}(raw: Packed, index: u32) -> vec4<u32> {
    #if operand == "second" and operands.has_remainder
    // A compiler may drop a conversion to f16 and back, which would leave no remainder.
    let rounded = unpack(decode_right(raw, index){{ " ^ vec4(hidden_zero())" if IS_F16 else "" }});
    return pack((exact_second(raw, index) - rounded) * REMAINDER_UNIT);
    #else
    return pack_weights(unpacked_{{ operand }}(raw, index));
    #endif
}
#endif
#endfor
