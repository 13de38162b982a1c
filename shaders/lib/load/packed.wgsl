// Quantized right operands. They are the kernel's WEIGHTS, in order. A column's offset is the address of a row of
// weights, and `tile.k` is that row's length.
#set is_f16_matrix = ROUNDS_WEIGHTS and IS_F16
#if ROUNDS_WEIGHTS

// For bf16, truncating is several instructions shorter than rounding. This factor cancels its mean error, and leaves a
// value that bf16 holds as it is.
const BEFORE_PACKING = select(1.0, 1.002818, IS_BF16);

fn pack_weights(values: Values) -> vec4<u32> {
    if !IS_BF16 { return pack(values); }
    let evens = bitcast<vec4<u32>>(vec4(values[0].xz, values[1].xz));
    let odds = bitcast<vec4<u32>>(vec4(values[0].yw, values[1].yw));
    return (evens >> vec4(16u)) | (odds & vec4(0xffff0000u));
}
#endif
#if HAS_REMAINDER

// The second operand is what rounding takes from the right one, times this, which keeps it clear of f16's subnormals.
const REMAINDER_UNIT = 1024.0;

fn second_col_offset(tile: Tile, col: u32) -> u32 { return right_col_offset(tile, col); }
fn second_k_offset(tile: Tile, k: u32) -> u32 { return right_k_offset(tile, k); }
#endif
#for source in PACKED
#set name = WEIGHTS[-1 if source == "second" else 0].name

fn load_packed_{{ source }}(tile: Tile, offsets: vec2<u32>, chunks: u32) -> Packed {
    return fetch_packed_{{ name }}(tile.piece, offsets.x, tile.k, offsets.y * PER_CHUNK / 8u, chunks);
}

// The weights are multiplied as 2 to this power times their values. For f16 matrices it puts the largest at the top
// of their range, so that small ones keep their precision.
fn {{ source }}_gain() -> i32 {
    #if is_f16_matrix
    return select(15 - max({{ name }}_exponent(), -100), {{ name }}_wide_gain(), has_too_large_weights());
    #else
    return {{ name }}_wide_gain();
    #endif
}

fn exact_{{ source }}(raw: Packed, index: u32) -> Values { return {{ name }}_values(raw, index, {{ source }}_gain()); }

#if ROUNDS_WEIGHTS
// The scale is hidden, or NVIDIA's compiler would apply its constant factors to each weight instead.
fn unrounded_{{ source }}(raw: Packed, index: u32) -> Values {
    let scale = bitcast<vec2<u32>>({{ name }}_scale(raw, index, {{ source }}_gain()) * BEFORE_PACKING) ^ vec2(hidden_zero(), 0u);
    return scaled({{ name }}_codes(raw, index), bitcast<vec2<f32>>(scale), {{ name }}_ODD_UNIT);
}

#set is_remainder = source == "second" and HAS_REMAINDER
// Chunk `index` of a load, in the element type.
fn decode_{{ source }}(raw: Packed, index: u32) -> vec4<u32> {
    #if is_remainder
    // A compiler may drop a conversion to f16 and back, which would leave no remainder.
    let rounded = unpack(decode_right(raw, index) ^ vec4(select(0u, hidden_zero(), IS_F16)));
    return pack((exact_second(raw, index) - rounded) * REMAINDER_UNIT);
    #else
    return pack_weights(unrounded_{{ source }}(raw, index));
    #endif
}

#if MAIN_LOOP == "direct"
// The fragment at `k` within a slice, from the loads of a quad's two columns.
fn dequantized_{{ source }}(upper: Packed, lower: Packed, k: u32) -> RightFragment {
    #if IS_BF16 and not is_remainder
    let half = k / MMA_SIZE % 2u;
    return truncate_to_right(Values(unrounded_{{ source }}(upper, k / 32u)[half], unrounded_{{ source }}(lower, k / 32u)[half]));
    #else
    return make_right(fragment_words(decode_{{ source }}(upper, k / 32u), decode_{{ source }}(lower, k / 32u), k));
    #endif
}
#else
fn put_packed_{{ source }}(operand: SmemOperand, start: u32, slot: Slot, raw: Packed) { put_chunk(operand, start, slot, decode_{{ source }}(raw, 0u)); }
#endif
#elif not USES_MATRICES
// The FMA loop does not round the weights. A chunk of f32 is half of the decoded eight.
fn put_packed_{{ source }}(operand: SmemOperand, start: u32, slot: Slot, raw: Packed) {
    let eight = exact_{{ source }}(raw, 0u);
    put_values(operand, start, slot, Values(select(eight[0], eight[1], IS_F32 && slot.chunk % 2u == 1u), eight[1]));
}
#endif
#endfor
#if is_f16_matrix

fn has_too_large_weights() -> bool { return {% for matrix in WEIGHTS if matrix.packing %}({{ matrix.name }}_exponent() > 15) | {% endfor %}false; }

// The product of weights that are too large for f16 matrices, in plain f32 arithmetic. No published model has such
// weights, so it is written to be short. A thread takes eight neighbours in a row at a time.
fn multiply_exactly(tile: Tile) {
    let eights = div_ceil(tile.cols, 8u);
    for (var item = thread.index; item < tile.rows * eights; item += THREADS) {
        let place = vec2(item / eights, item % eights * 8u);
        var results = Results();
        for (var term = 0u; term < 8u * div_ceil(tile.k, 8u); term++) {
            let k = term / 8u * 8u;
            let col = min(place.y + term % 8u, tile.cols - 1u);
            let left = keep_first(unpack(load_left(tile, left_row_offset(tile, place.x) + left_k_offset(tile, k))), tile.k - k);
            #for source in rights if not (HAS_REMAINDER and source == "second")
            {
                let offsets = vec2({{ source }}_col_offset(tile, col), {{ source }}_k_offset(tile, k));
                #if source in PACKED
                let right = exact_{{ source }}(load_packed_{{ source }}(tile, offsets, 1u), 0u);
                #else
                let right = keep_first(unpack(load_{{ source }}(tile, offsets.x + offsets.y)), tile.k - k);
                #endif
                @unroll for (var half = 0u; half < 2u; half++) {
                    let is_own = vec4(term % 8u) == 4u * half + vec4(0u, 1u, 2u, 3u);
                    results[{{ loop.index0 }}][half] += select(vec4(0.0), vec4(dot_values(left, right)), is_own);
                }
            }
            #endfor
        }
        store_results(tile, place, results, result_input(tile, place.x, place.y));
    }
}
#endif
