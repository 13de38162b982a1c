// For matrix units with the quad layout (lib/lanes.wgsl): scores become the next product's operand without leaving their
// registers. A quad of lanes shares two of every 16 rows.
//
// The loader may give a head's elements any order. Its `row_words` puts the rows into that order, and its `result_values`
// and `result_chunk` undo it, STORED_FRAGMENTS fragments at a time.

const THREAD_ROWS = 2u * FRAGMENTS_M;
const THREAD_VECTORS = STEP_FRAGMENTS;
const VECTOR_COLS = vec4(0u, 1u, 8u, 9u);
const SCORED_HEAD = (HEAD_SIZE + 31u) / 32u * 32u;
const ACC_CHUNKS = 0u;

fn thread_row(i: u32) -> u32 { return (thread.subgroup * THREAD_ROWS + i) * 8u + thread.lane / 4u; }
fn vector_col(v: u32) -> u32 { return v * MMA_SIZE + thread.lane % 4u * 2u; }
fn leads_rows() -> bool { return thread.lane % 4u == 0u; }

fn reduce_rows(values: vec4<f32>, takes_max: bool) -> vec4<f32> {
    let of_pair = combined(values, shuffle_xor(values, 1u), takes_max);
    return combined(of_pair, shuffle_xor(of_pair, 2u), takes_max);
}

#if MAIN_LOOP == "smem"
#include "lib/lanes.wgsl"
#endif
#if SUBGROUPS_M > 1
#include "lib/vote.wgsl"
#else
fn prepare_vote() {}
fn any_thread(flag: bool) -> bool { return any_lane(flag); }
#endif

// For each of the thread's rows, a chunk of each 32 elements.
alias RowChunks = array<array<vec4<u32>, SCORED_HEAD / 32u>, THREAD_ROWS>;

fn load_rows(tensor: u32, tile: Tile) -> RowFragments {
    var chunks: RowChunks;
    @unroll for (var i = 0u; i < THREAD_ROWS; i++) {
        @unroll for (var k = 0u; k < SCORED_HEAD / 32u; k++) { chunks[i][k] = row_chunk(tensor, tile, thread_row(i), 4u * k + thread.lane % 4u); }
    }
    var rows: RowFragments;
    #if LOADS_ROWS_FROM_SMEM
    // The compiler copies a fragment that was made from words at each use, but not one that was loaded.
    const PITCH = 5u;
    workgroupBarrier();
    @unroll for (var k = 0u; k < SCORED_HEAD / 32u; k++) {
        @unroll for (var i = 0u; i < THREAD_ROWS; i++) { set_smem_chunk(thread_row(i) * PITCH + thread.lane % 4u, chunks[i][k]); }
        workgroupBarrier();
        @unroll for (var i = 0u; i < 2u * FRAGMENTS_M; i++) {
            rows[2u * k + i % 2u][i / 2u] = load_left_fragment((thread.subgroup * FRAGMENTS_M + i / 2u) * MMA_SIZE * PITCH + i % 2u * 2u, PITCH, false);
        }
        workgroupBarrier();
    }
    #else
    @unroll for (var k = 0u; k < SCORED_HEAD / 32u; k++) {
        @unroll for (var m = 0u; m < FRAGMENTS_M; m++) {
            let upper = row_words(chunks[2u * m][k]);
            let lower = row_words(chunks[2u * m + 1u][k]);
            rows[2u * k][m] = make_left(vec4(upper.xy, lower.xy));
            rows[2u * k + 1u][m] = make_left(vec4(upper.zw, lower.zw));
        }
    }
    #endif
    return rows;
}

fn scores_from(acc: ScoreFragments) -> Scores {
    var scores: Scores;
    @unroll for (var v = 0u; v < THREAD_VECTORS; v++) {
        @unroll for (var i = 0u; i < THREAD_ROWS; i++) { scores[i][v] = acc_elements(acc[v][i / 2u])[i % 2u]; }
    }
    return scores;
}

fn weight_fragments(weights: Scores) -> WeightFragments {
    var left: WeightFragments;
    @unroll for (var v = 0u; v < THREAD_VECTORS; v++) {
        @unroll for (var m = 0u; m < FRAGMENTS_M; m++) {
            let values = Values(weights[2u * m][v], weights[2u * m + 1u][v]);
            if TRUNCATES_WEIGHTS { left[v][m] = truncate_to_left(values); } else { left[v][m] = make_left(pack(values)); }
        }
    }
    return left;
}

fn scale_rows(before: Accumulators, factors: PerRow) -> Accumulators {
    var acc: Accumulators;
    @unroll for (var m = 0u; m < FRAGMENTS_M; m++) {
        @unroll for (var n = 0u; n < FRAGMENTS_N; n++) {
            let elements = acc_elements(before[n][m]);
            acc[n][m] = make_acc(Values(elements[0] * factors[2u * m], elements[1] * factors[2u * m + 1u]));
        }
    }
    return acc;
}

fn has_overflowed(acc: Accumulators) -> bool {
    var total = Values();
    @unroll for (var i = 0u; i < FRAGMENTS_M * FRAGMENTS_N; i++) { total += acc_elements(acc[i % FRAGMENTS_N][i / FRAGMENTS_N]); }
    return !all(are_finite(total[0] + total[1]));
}

// Eight elements from their even and odd ones.
fn interleaved(evens: vec4<f32>, odds: vec4<f32>) -> Values {
    return Values(vec4(evens.x, odds.x, evens.y, odds.y), vec4(evens.z, odds.z, evens.w, odds.w));
}

// The row and the first column of each eight values that the thread stores of a result.
const STORED_EIGHTS = THREAD_ROWS * FRAGMENTS_N / 2u;

fn stored_place(index: u32) -> vec2<u32> {
    const TOGETHER = STORED_FRAGMENTS / 2u;
    let eight = index / THREAD_ROWS;
    return vec2(thread_row(index % THREAD_ROWS), eight / TOGETHER * STORED_FRAGMENTS * MMA_SIZE + result_col(eight % TOGETHER));
}

// `sums` are a thread's part of one row of STORED_FRAGMENTS fragments, which start at the column `first`.
fn store_sums(result: u32, tile: Tile, row: u32, first: u32, sums: mat4x4<f32>, is_partial: bool) {
    @unroll for (var eight = 0u; eight < STORED_FRAGMENTS / 2u; eight++) {
        let col = first + result_col(eight);
        let is_stored = has_row(tile.rows, row) & (col < HEAD_SIZE);
        if is_partial {
            let values = result_values(sums, eight);
            if is_stored { store_partial(result, tile, row, col, values); }
        } else {
            let chunk = result_chunk(sums, eight);
            if is_stored { store_result(result, result_row(tile.rows, row), col / 8u, chunk); }
        }
    }
}

fn store_rows_as(result: u32, tile: Tile, acc: Accumulators, factors: PerRow, is_partial: bool) {
    @unroll for (var m = 0u; m < FRAGMENTS_M; m++) {
        @unroll for (var first = 0u; first < FRAGMENTS_N; first += STORED_FRAGMENTS) {
            @unroll for (var half = 0u; half < 2u; half++) {
                var sums = mat4x4<f32>();
                @unroll for (var n = 0u; n < STORED_FRAGMENTS; n++) { sums[n] = acc_elements(acc[first + n][m])[half] * factors[2u * m + half]; }
                store_sums(result, tile, thread_row(2u * m + half), first * MMA_SIZE, sums, is_partial);
            }
        }
    }
}

// One branch serves all stores.
fn store_rows(result: u32, tile: Tile, acc: Accumulators, factors: PerRow) {
    if tile.slot == NO_SLOT { store_rows_as(result, tile, acc, factors, false); } else { store_rows_as(result, tile, acc, factors, true); }
}
