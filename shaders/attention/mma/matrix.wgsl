// Attention's two products on matrix units. Each subgroup has its own rows of the tile, and all columns of a step.
// Heads are padded to PADDED_HEAD elements, of which the scores sum SCORED_HEAD.

#include "attention/guard.wgsl"
#if MAIN_LOOP == "direct"
#include "attention/load/direct.wgsl"
#else
#include "attention/load/smem.wgsl"
#endif
#if MAIN_LOOP == "smem scores"
#include "attention/mma/smem_scores.wgsl"
#else
#include "attention/mma/register_scores.wgsl"
#endif

const SUBGROUPS_N = 1u;
const FRAGMENTS_M = BLOCK_M / SUBGROUPS_M / MMA_SIZE;
const FRAGMENTS_N = PADDED_HEAD / MMA_SIZE;
const STEP_FRAGMENTS = BLOCK_N / MMA_SIZE;
const_assert BLOCK_M % (SUBGROUPS_M * MMA_SIZE) == 0u && BLOCK_N % MMA_SIZE == 0u;

// One step's scores as a product's result, and its weights as the next product's left operand.
alias ScoreFragments = array<AccColumn, STEP_FRAGMENTS>;
alias WeightFragments = array<LeftFragments, STEP_FRAGMENTS>;
#if SAVES_REGISTERS is defined
// Where they start in shared memory.
alias RowFragments = u32;
#else
alias RowFragments = array<LeftFragments, SCORED_HEAD / MMA_SIZE>;
#endif

// A chunk of a row, which is zero past the head size.
fn row_chunk(tensor: u32, tile: Tile, row: u32, chunk: u32) -> vec4<u32> {
    return select(vec4(0u), load_row_tensor(tensor, row_in_tensor(tile, row), min(chunk, HEAD_CHUNKS - 1u)), chunk < HEAD_CHUNKS);
}

fn score(tensor: u32, rows: RowFragments, loaded: Loaded, tile: Tile, step: Step) -> Scores {
    var acc = ScoreFragments();
    if multiplies() {
        @unroll for (var k = 0u; k < SCORED_HEAD / MMA_SIZE; k++) {
            #if SAVES_REGISTERS is defined
            let left = row_fragments(rows, k);
            @unroll for (var n = 0u; n < STEP_FRAGMENTS; n++) { acc[n] = mma_column(left, scored_fragment(loaded, tensor, n, k), acc[n]); }
            #else
            @unroll for (var n = 0u; n < STEP_FRAGMENTS; n++) { acc[n] = mma_column(rows[k], scored_fragment(loaded, tensor, n, k), acc[n]); }
            #endif
        }
    }
    return scores_from(acc);
}

fn add_weighted(tensor: u32, before: Accumulators, weights: Scores, loaded: Loaded, tile: Tile, step: Step) -> Accumulators {
    let left = weight_fragments(weights);
    let ready = ready_to_sum(loaded);
    var acc = before;
    if multiplies() {
        @unroll for (var k = 0u; k < STEP_FRAGMENTS; k++) {
            @unroll for (var n = 0u; n < FRAGMENTS_N; n++) { acc[n] = mma_column(left[k], summed_fragment(ready, tensor, n, k), acc[n]); }
        }
    }
    return acc;
}
