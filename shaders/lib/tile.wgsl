// The accumulator tile: the FRAGMENTS_M × FRAGMENTS_N fragments of a result that one subgroup sums, or in the FMA loop
// one thread. It stays in registers only as long as every index is a constant, so all loops over it are unrolled.

alias LeftFragments = array<LeftFragment, FRAGMENTS_M>;
alias RightFragments = array<RightFragment, FRAGMENTS_N>;
alias AccColumn = array<AccFragment, FRAGMENTS_M>;
alias Accumulators = array<AccColumn, FRAGMENTS_N>;

// acc += left · right
fn mma_tile(acc: ptr<function, Accumulators>, left: LeftFragments, right: RightFragments) {
    @unroll for (var m = 0u; m < FRAGMENTS_M; m++) {
        @unroll for (var n = 0u; n < FRAGMENTS_N; n++) { acc[n][m] = mma(left[m], right[n], acc[n][m]); }
    }
}

// The same for one column, so that a wide tile need not hold all its right fragments at once.
fn mma_column(left: LeftFragments, right: RightFragment, acc: AccColumn) -> AccColumn {
    var column: AccColumn;
    @unroll for (var m = 0u; m < FRAGMENTS_M; m++) { column[m] = mma(left[m], right, acc[m]); }
    return column;
}
#if PROMOTION_TRIPS is defined and PROMOTION_TRIPS

#include "lib/promote.wgsl"

// Moves the FMA loop's running sums into their totals.
fn promote_tile(totals: ptr<function, Accumulators>, acc: ptr<function, Accumulators>) {
    @unroll for (var i = 0u; i < FRAGMENTS_N * FRAGMENTS_M; i++) {
        @unroll for (var row = 0u; row < MMA_SIZE; row++) {
            let promoted = promote(totals[i / FRAGMENTS_M][i % FRAGMENTS_M][row], acc[i / FRAGMENTS_M][i % FRAGMENTS_M][row]);
            totals[i / FRAGMENTS_M][i % FRAGMENTS_M][row] = promoted.total;
            acc[i / FRAGMENTS_M][i % FRAGMENTS_M][row] = promoted.rest;
        }
    }
}
#endif
