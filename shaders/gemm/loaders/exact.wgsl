// The product of quantized weights that are too large for f16 matrices, in plain f32 arithmetic. No published model has
// such weights, so it is written to be short. A thread takes eight neighbours in a row at a time.

fn multiply_exactly(tile: Tile, thread: Thread) {
    let eights = div_ceil(tile.cols, 8u);
    for (var item = thread.index; item < tile.rows * eights; item += THREADS) {
        let place = vec2(item / eights, item % eights * 8u);
        var eight = Eight();
        for (var term = 0u; term < 8u * div_ceil(tile.depth, 8u); term++) {
            let k = term / 8u * 8u;
            let col = term % 8u;
            let line = min(place.y + col, tile.cols - 1u);
            let left = keep_first(unpack(fetch_left(tile, left_mn_offset(tile, place.x) + left_k_offset(tile, k))), tile.depth - k);
            #for operand in rights if not (operands.has_remainder and operand == "second")
            #set line, depth = operand ~ "_mn_offset(tile, line)", operand ~ "_k_offset(tile, k)"
            #if operands.packings[loop.index0]
            let {{ operand }} = exact_{{ operand }}(fetch_packed_{{ operand }}(tile, {{ line }}, {{ depth }}, 1u), 0u);
            #else
            let {{ operand }} = keep_first(unpack(fetch_{{ operand }}(tile, {{ line }} + {{ depth }})), tile.depth - k);
            #endif
            #for half in range(2)
            eight.{{ operand }}[{{ half }}] += select(vec4(0.0), vec4(dot_values(left, {{ operand }})), vec4(col) == {{ 4 * half }}u + vec4(0u, 1u, 2u, 3u));
            #endfor
            #endfor
        }
        store_if_in_tile(tile, place, eight);
    }
}
