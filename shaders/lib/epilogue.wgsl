// The epilogue takes a tile's accumulators to the kernel's `store_result`, eight neighbours in a row at a time.

// Those eight, for each right operand.
alias Results = array<Values, RIGHTS>;
#if not RESULT_INPUTS

alias ResultInput = bool;
fn result_input(tile: Tile, row: u32, col: u32) -> ResultInput { return false; }
#endif

fn is_in_tile(tile: Tile, place: vec2<u32>) -> bool { return all(place < vec2(tile.rows, tile.cols)); }

// For any place, so that its loads need no branch and can start early.
fn input_near(tile: Tile, place: vec2<u32>) -> ResultInput {
    return result_input(tile, clamp_to(place.x, tile.rows, 1u), clamp_to(place.y, tile.cols, 8u));
}

fn store_results(tile: Tile, place: vec2<u32>, sums: Results, input: ResultInput) {
    var results = sums;
    #for source in rights
    #if source in PACKED
    results[{{ loop.index0 }}] *= two_to(-{{ source }}_gain());
    #endif
    #endfor
    #if HAS_REMAINDER and USES_MATRICES
    results[0] += results[1] * (1.0 / REMAINDER_UNIT);
    #endif
    store_result(
        tile, place.x, place.y, results[0],
        #if TWO_RIGHTS and not HAS_REMAINDER
        results[1],
        #endif
        #if RESULT_INPUTS
        input,
        #endif
    );
}

#if MAIN_LOOP == "smem" and USES_MATRICES
#include "lib/epilogue/smem.wgsl"
#else
// Where a thread can reach its own sums, it stores them with no barrier. The loop says which they are: eight columns in
// each of `own_rows(shape)` rows, OWN_ROWS at most, at `own_place(shape, i)` and with the values `own_values(acc, right, i)`.
fn store_tile(shape: Shape, tile: Tile, corner: vec2<u32>, acc: Accumulators) {
    // The FMA loop has no registers to load all inputs at once.
    var inputs: array<ResultInput, OWN_ROWS>;
    @unroll for (var i = 0u; i < OWN_ROWS; i++) {
        if USES_MATRICES { inputs[i] = input_near(tile, corner + own_place(shape, i)); }
    }
    @unroll for (var i = 0u; i < OWN_ROWS; i++) {
        if i < own_rows(shape) {
            let place = corner + own_place(shape, i);
            var results: Results;
            @unroll for (var right = 0u; right < RIGHTS; right++) { results[right] = own_values(acc, right, i); }
            if is_in_tile(tile, place) {
                if !USES_MATRICES { inputs[i] = result_input(tile, place.x, place.y); }
                store_results(tile, place, results, inputs[i]);
            }
        }
    }
}
#endif
