// The epilogue of a thread that can reach its own sums, and so stores them with no barrier. The loop says which they are:
// eight columns in each of OWN_ROWS rows, at `own_place(i)` from `corner`, with the values `own_values(acc, right, i)`.

fn store_tile(tile: Tile, corner: vec2<u32>, acc: ptr<function, Accumulators>) {
    // The FMA loop has no registers to load all inputs at once, and DXC crashes on this array.
    #if USES_MATRICES
    var inputs: array<ResultInput, OWN_ROWS>;
    @unroll for (var i = 0u; i < OWN_ROWS; i++) { inputs[i] = input_near(tile, corner + own_place(i)); }
    #endif
    @unroll for (var i = 0u; i < OWN_ROWS; i++) {
        let place = corner + own_place(i);
        var results: Results;
        @unroll for (var right = 0u; right < RIGHTS; right++) { results[right] = own_values(acc, right, i); }
        #if USES_MATRICES
        if is_in_tile(tile, place) { store_results(tile, place, results, inputs[i]); }
        #else
        if is_in_tile(tile, place) { store_results(tile, place, results, result_input(tile, place.x, place.y)); }
        #endif
    }
}
