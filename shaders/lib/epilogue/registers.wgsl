// The epilogue of a thread that can reach its own sums, and so stores them with no barrier. The loop says which they are:
// eight columns in each of OWN_ROWS rows, at `own_place(i)` from `corner`, with the values `own_values(acc, right, i)`.

fn store_tile(tile: Tile, corner: vec2<u32>, acc: ptr<function, Accumulators>) {
    // The FMA loop has no registers to load all inputs at once.
    var inputs: array<ResultInput, OWN_ROWS>;
    @unroll for (var i = 0u; i < select(0u, OWN_ROWS, USES_MATRICES); i++) { inputs[i] = input_near(tile, corner + own_place(i)); }
    @unroll for (var i = 0u; i < OWN_ROWS; i++) {
        let place = corner + own_place(i);
        var results: Results;
        @unroll for (var right = 0u; right < RIGHTS; right++) { results[right] = own_values(acc, right, i); }
        if is_in_tile(tile, place) {
            if !USES_MATRICES { inputs[i] = result_input(tile, place.x, place.y); }
            store_results(tile, place, results, inputs[i]);
        }
    }
}
