// For matrix units whose elements a thread cannot reach. A subtile of all the rows by BLOCK_N columns goes through shared
// memory: from accumulators to the threads, and from the threads to left fragments. Two threads share a row of it.

#include "attention/mma/exchange.wgsl"

const THREAD_ROWS = max(2u * BLOCK_M / THREADS, 1u);
const THREAD_VECTORS = BLOCK_N / 8u;
const VECTOR_COLS = vec4(0u, 1u, 2u, 3u);
const ROW_THREADS = 2u;
// Any further threads repeat the work of these, and store nothing.
const OWNERS = BLOCK_M / THREAD_ROWS * ROW_THREADS;
const SCORED_HEAD = PADDED_HEAD;
const SUBTILES = PADDED_HEAD / BLOCK_N;
const_assert PADDED_HEAD % BLOCK_N == 0u;

// A subtile of operands follows the columns in shared memory. One of accumulators follows that, or has its own array.
const LEFT_PITCH = BLOCK_N / 8u + 1u;
const LEFT_START = SMEM_CHUNKS - BLOCK_M * LEFT_PITCH;
const ACC_PITCH = BLOCK_N / 4u + 1u;
const EXCHANGE_START = select(0u, SMEM_CHUNKS, AMENDED);
const ACC_CHUNKS = EXCHANGE_START + BLOCK_M * ACC_PITCH;

fn thread_row(i: u32) -> u32 { return thread.index % OWNERS / ROW_THREADS * THREAD_ROWS + i; }
fn vector_col(v: u32) -> u32 { return thread.index % ROW_THREADS * (BLOCK_N / 2u) + 4u * v; }
fn fragment_row(m: u32) -> u32 { return (thread.subgroup % SUBGROUPS_M * FRAGMENTS_M + m) * MMA_SIZE; }
fn acc_at(row: u32, col: u32) -> u32 { return EXCHANGE_START + row * ACC_PITCH + col / 4u; }

// A thread's part of a subtile of operands.
alias Chunks = array<array<vec4<u32>, THREAD_VECTORS / 2u>, THREAD_ROWS>;

fn left_fragments(chunks: Chunks) -> WeightFragments {
    workgroupBarrier();
    if thread.index < OWNERS {
        @unroll for (var i = 0u; i < THREAD_ROWS; i++) {
            @unroll for (var v = 0u; v < THREAD_VECTORS; v += 2u) { set_smem_chunk(LEFT_START + thread_row(i) * LEFT_PITCH + vector_col(v) / 8u, chunks[i][v / 2u]); }
        }
    }
    workgroupBarrier();
    var left: WeightFragments;
    @unroll for (var k = 0u; k < STEP_FRAGMENTS; k++) {
        @unroll for (var m = 0u; m < FRAGMENTS_M; m++) {
            left[k][m] = load_left_fragment(LEFT_START + fragment_row(m) * LEFT_PITCH + k * MMA_SIZE / 8u, LEFT_PITCH, false);
        }
    }
    return left;
}

#if SAVES_REGISTERS is defined
// The rows stay in shared memory, before the subtile. The first step's barrier shows them to all threads.
const ROWS_PITCH = PADDED_HEAD / 8u + 1u;
const ROWS_START = LEFT_START - ROW_TENSOR_COUNT * BLOCK_M * ROWS_PITCH;

fn load_rows(tensor: u32, tile: Tile) -> RowFragments {
    const ROW_CHUNKS = PADDED_HEAD / 8u;
    let start = ROWS_START + tensor * BLOCK_M * ROWS_PITCH;
    for (var index = thread.index; index < BLOCK_M * ROW_CHUNKS; index += THREADS) {
        set_smem_chunk(start + index / ROW_CHUNKS * ROWS_PITCH + index % ROW_CHUNKS, row_chunk(tensor, tile, index / ROW_CHUNKS, index % ROW_CHUNKS));
    }
    return start;
}

fn row_fragments(start: RowFragments, k: u32) -> LeftFragments {
    var left: LeftFragments;
    @unroll for (var m = 0u; m < FRAGMENTS_M; m++) { left[m] = load_left_fragment(start + fragment_row(m) * ROWS_PITCH + k * MMA_SIZE / 8u, ROWS_PITCH, false); }
    return left;
}
#else
fn load_rows(tensor: u32, tile: Tile) -> RowFragments {
    var rows: RowFragments;
    @unroll for (var subtile = 0u; subtile < SUBTILES; subtile++) {
        var chunks: Chunks;
        @unroll for (var i = 0u; i < THREAD_ROWS; i++) {
            @unroll for (var v = 0u; v < THREAD_VECTORS; v += 2u) {
                chunks[i][v / 2u] = row_chunk(tensor, tile, thread_row(i), (subtile * BLOCK_N + vector_col(v)) / 8u);
            }
        }
        let left = left_fragments(chunks);
        @unroll for (var k = 0u; k < STEP_FRAGMENTS; k++) { rows[subtile * STEP_FRAGMENTS + k] = left[k]; }
    }
    return rows;
}
#endif

fn weight_fragments(weights: Scores) -> WeightFragments {
    var chunks: Chunks;
    @unroll for (var i = 0u; i < THREAD_ROWS; i++) {
        @unroll for (var v = 0u; v < THREAD_VECTORS; v += 2u) { chunks[i][v / 2u] = pack(Values(weights[i][v], weights[i][v + 1u])); }
    }
    return left_fragments(chunks);
}

fn scores_from(acc: ScoreFragments) -> Scores {
    workgroupBarrier();
    if multiplies() {
        @unroll for (var n = 0u; n < STEP_FRAGMENTS; n++) {
            @unroll for (var m = 0u; m < FRAGMENTS_M; m++) { store_acc(acc[n][m], acc_at(fragment_row(m), n * MMA_SIZE), ACC_PITCH); }
        }
    }
    workgroupBarrier();
    var scores: Scores;
    @unroll for (var i = 0u; i < THREAD_ROWS; i++) {
        @unroll for (var v = 0u; v < THREAD_VECTORS; v++) { scores[i][v] = smem_floats(acc_at(thread_row(i), vector_col(v))); }
    }
    return scores;
}

// The thread's part of one subtile of a result, with each row times its factor.
fn subtile_of(acc: Accumulators, subtile: u32, factors: PerRow) -> Scores {
    var fragments: ScoreFragments;
    @unroll for (var n = 0u; n < STEP_FRAGMENTS; n++) { fragments[n] = acc[subtile * STEP_FRAGMENTS + n]; }
    var sums = scores_from(fragments);
    @unroll for (var i = 0u; i < THREAD_ROWS; i++) {
        @unroll for (var v = 0u; v < THREAD_VECTORS; v++) { sums[i][v] *= factors[i]; }
    }
    return sums;
}

fn scale_rows(before: Accumulators, factors: PerRow) -> Accumulators {
    var acc: Accumulators;
    @unroll for (var subtile = 0u; subtile < SUBTILES; subtile++) {
        let sums = subtile_of(before, subtile, factors);
        workgroupBarrier();
        if thread.index < OWNERS {
            @unroll for (var i = 0u; i < THREAD_ROWS; i++) {
                @unroll for (var v = 0u; v < THREAD_VECTORS; v++) { set_smem_floats(acc_at(thread_row(i), vector_col(v)), sums[i][v]); }
            }
        }
        workgroupBarrier();
        @unroll for (var n = 0u; n < STEP_FRAGMENTS; n++) {
            @unroll for (var m = 0u; m < FRAGMENTS_M; m++) { acc[subtile * STEP_FRAGMENTS + n][m] = load_acc(acc_at(fragment_row(m), n * MMA_SIZE), ACC_PITCH); }
        }
    }
    return acc;
}

fn has_overflowed(acc: Accumulators) -> bool {
    var total = vec4(0.0);
    @unroll for (var subtile = 0u; subtile < SUBTILES; subtile++) {
        let sums = subtile_of(acc, subtile, in_every_row(1.0));
        @unroll for (var i = 0u; i < THREAD_ROWS * THREAD_VECTORS; i++) { total += sums[i / THREAD_VECTORS][i % THREAD_VECTORS]; }
    }
    return !all(are_finite(total));
}

// The row and the first column of each eight values that the thread stores of a result.
const STORED_EIGHTS = THREAD_ROWS * SUBTILES * THREAD_VECTORS / 2u;

fn stored_place(index: u32) -> vec2<u32> {
    let v = index / THREAD_ROWS * 2u;
    return vec2(thread_row(index % THREAD_ROWS), select(HEAD_SIZE, v / THREAD_VECTORS * BLOCK_N + vector_col(v % THREAD_VECTORS), thread.index < OWNERS));
}

fn store_rows(result: u32, tile: Tile, acc: Accumulators, factors: PerRow) {
    @unroll for (var subtile = 0u; subtile < SUBTILES; subtile++) {
        let sums = subtile_of(acc, subtile, factors);
        @unroll for (var i = 0u; i < THREAD_ROWS; i++) {
            @unroll for (var v = 0u; v < THREAD_VECTORS; v += 2u) {
                if thread.index < OWNERS { store_values(result, tile, thread_row(i), subtile * BLOCK_N + vector_col(v), Values(sums[i][v], sums[i][v + 1u])); }
            }
        }
    }
}
