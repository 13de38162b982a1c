// The epilogue takes a tile's accumulators to the kernel's `store_result`, eight neighbours in a row at a time.
// Each loop includes the `store_tile` of epilogue/ that suits it, and this file has what those share.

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
