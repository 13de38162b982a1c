// Attention's two products in standard WGSL. A thread has the scores of four rows with four columns. Weights go through
// shared memory to the ROW_THREADS threads that have the same rows. Of those, HEAD_THREADS divide a result's elements
// among them, and SHARERS such groups divide the step's columns.

#include "lib/load/smem.wgsl"
#include "attention/mma/exchange.wgsl"

const THREAD_ROWS = 4u;
const THREAD_VECTORS = 1u;
const VECTOR_COLS = vec4(0u, 1u, 2u, 3u);
const ROW_THREADS = BLOCK_N / 4u;
const SHARERS = ROW_THREADS / HEAD_THREADS;
const OWNERS = THREADS;
const EXCHANGE_START = 0u;
const SUBGROUPS_N = ROW_THREADS;
// A thread has two fragments for each eight elements of a result.
const FRAGMENTS_M = 1u;
const FRAGMENTS_N = 2u * ((HEAD_SIZE / 8u + HEAD_THREADS - 1u) / HEAD_THREADS);
// A tile of few rows waits for memory, so one trip of its loops loads for two. More would cost too many registers.
const BATCH = select(1u, 2u, BLOCK_M <= 8u && !IS_F32 && HEAD_SIZE % 16u == 0u);
const_assert THREADS == SUBGROUPS_M * SUBGROUPS_N && SMEM_CHUNKS >= 4u * THREADS && HEAD_THREADS % BATCH == 0u;

#if SAVES_REGISTERS is defined
// Mesa unrolls a loop whose trips it can count, and the registers then spill. So the loops start from a hidden zero.
#set zero = "hidden_zero()"
#else
#set zero = "0u"
#endif
// Nothing is kept from one step to the next.
alias RowFragments = u32;
struct Loaded { is_guarded: bool }

fn load_rows(tensor: u32, tile: Tile) -> RowFragments { return 0u; }
fn load_first(tile: Tile, step: Step) -> Loaded { return Loaded(); }
fn before_loop(loaded: Loaded) {}
fn before_step(tile: Tile, step: Step, next: Step) -> Loaded { return Loaded(); }
fn after_step(loaded: Loaded) {}
fn guarded(loaded: Loaded) -> Loaded { return Loaded(true); }
fn restore_replaced(tile: Tile) {}
#if BY_KEYS
fn loaded_offsets(tile: Tile, step: Step, col: u32) -> vec4<f32> { return load_offsets(tile, step, col); }
#endif

fn thread_row(i: u32) -> u32 { return thread.index / ROW_THREADS * 4u + i; }
fn vector_col(v: u32) -> u32 { return thread.index % ROW_THREADS * 4u; }
fn head_col(n: u32) -> u32 { return (n / 2u * HEAD_THREADS + thread.index % HEAD_THREADS) * 8u; }
fn sharer() -> u32 { return thread.index % ROW_THREADS / HEAD_THREADS; }

// Eight elements of each of four rows or columns, as two fragments.
alias FragmentPair = array<mat4x4<f32>, 2>;

fn as_pair(a: Values, b: Values, c: Values, d: Values) -> FragmentPair { return FragmentPair(mat4x4(a[0], b[0], c[0], d[0]), mat4x4(a[1], b[1], c[1], d[1])); }

fn read_cols(tensor: u32, at: vec4<u32>, chunk: u32) -> FragmentPair {
    return as_pair(read_col_tensor(tensor, at.x, chunk), read_col_tensor(tensor, at.y, chunk), read_col_tensor(tensor, at.z, chunk), read_col_tensor(tensor, at.w, chunk));
}

fn cols_in_tensor(tile: Tile, step: Step, col: u32) -> vec4<u32> {
    return vec4(col_in_tensor(tile, step, col), col_in_tensor(tile, step, col + 1u), col_in_tensor(tile, step, col + 2u), col_in_tensor(tile, step, col + 3u));
}

#if BLOCK_M > 8
// Both operands of the scores pass through shared memory, BLOCK_K elements of a head at a time.
const BLOCK_K = select(8u, 16u, HEAD_SIZE % 16u == 0u);
const LEFTS = SmemOperand(BLOCK_M, BLOCK_K, true, false, 0u);
const RIGHTS = SmemOperand(BLOCK_N, BLOCK_K, false, false, 0u);
const RIGHTS_START = BLOCK_M * BLOCK_K / 4u;
const_assert SMEM_CHUNKS >= (BLOCK_M + BLOCK_N) * BLOCK_K / 4u;
{{ loader("lefts", "smem", ["row"], "left", clamps=false) }}
{{ loader("rights", "smem", ["col"], "right", clamps=false) }}

fn load_lefts(tensor: u32, tile: Tile, step: Step, place: Place) -> vec4<u32> {
    return load_row_tensor(tensor, row_in_tensor(tile, place.mn), place.k / PER_CHUNK);
}

fn load_rights(tensor: u32, tile: Tile, step: Step, place: Place) -> vec4<u32> {
    return load_col_tensor(tensor, col_in_tensor(tile, step, place.mn), place.k / PER_CHUNK);
}

fn score_fragment(tensor: u32, tile: Tile, step: Step) -> AccFragment {
    var acc = AccFragment();
    for (var first = {{ zero }}; first < HEAD_SIZE; first += BLOCK_K) {
        let rows = lefts_load(tensor, tile, step, Place(0u, first));
        let cols = rights_load(tensor, tile, step, Place(0u, first));
        workgroupBarrier();
        lefts_store(rows, 0u);
        rights_store(cols, RIGHTS_START);
        workgroupBarrier();
        @unroll for (var k = 0u; k < BLOCK_K; k += MMA_SIZE) {
            let left = read_fragment(LEFTS, 0u, thread.index / ROW_THREADS, 0u, k);
            acc = mma(left, read_fragment(RIGHTS, RIGHTS_START, thread.index % ROW_THREADS, 0u, k), acc);
        }
    }
    return acc;
}
#else
fn score_fragment(tensor: u32, tile: Tile, step: Step) -> AccFragment {
    let cols_at = cols_in_tensor(tile, step, vector_col(0u));
    var acc = AccFragment();
    for (var chunk = {{ zero }}; chunk < HEAD_CHUNKS; chunk += 8u * BATCH / PER_CHUNK) {
        var cols: array<FragmentPair, BATCH>;
        @unroll for (var part = 0u; part < BATCH; part++) { cols[part] = read_cols(tensor, cols_at, chunk + part); }
        @unroll for (var part = 0u; part < BATCH; part++) {
            var eights: array<Values, 4>;
            @unroll for (var i = 0u; i < 4u; i++) { eights[i] = read_row_tensor(tensor, row_in_tensor(tile, thread_row(i)), chunk + part); }
            let rows = as_pair(eights[0], eights[1], eights[2], eights[3]);
            acc = mma(rows[1], transpose(cols[part][1]), mma(rows[0], transpose(cols[part][0]), acc));
        }
    }
    return acc;
}
#endif

fn score(tensor: u32, rows: RowFragments, loaded: Loaded, tile: Tile, step: Step) -> Scores {
    let acc = score_fragment(tensor, tile, step);
    return Scores(array(acc[0]), array(acc[1]), array(acc[2]), array(acc[3]));
}

// Shows a fragment to the other threads.
fn offer(fragment: mat4x4<f32>) {
    workgroupBarrier();
    @unroll for (var i = 0u; i < 4u; i++) { smem[i * THREADS + thread.index] = fragment[i]; }
    workgroupBarrier();
}

fn offered_by(owner: u32) -> mat4x4<f32> { return mat4x4(smem[owner], smem[THREADS + owner], smem[2u * THREADS + owner], smem[3u * THREADS + owner]); }

// Like `mma`, without the columns from `col` on that a row does not see: a weight of zero would not hide a NaN.
fn mma_seen(left: LeftFragment, right: RightFragment, before: AccFragment, col: u32, tile: Tile, step: Step) -> AccFragment {
    var acc = before;
    @unroll for (var i = 0u; i < 4u; i++) {
        let is_seen = sees(i, col, tile, step);
        var seen: RightFragment;
        @unroll for (var k = 0u; k < 4u; k++) { seen[k] = select(vec4(0.0), right[k], is_seen[k]); }
        acc[i] = mma_row(left[i], seen, acc[i]);
    }
    return acc;
}

fn add_offered(tensor: u32, before: Accumulators, tile: Tile, step: Step, is_guarded: bool) -> Accumulators {
    var acc = before;
    for (var first = {{ zero }}; first < HEAD_THREADS; first += BATCH) {
        @unroll for (var n = 0u; n < FRAGMENTS_N; n += 2u) {
            var cols: array<FragmentPair, BATCH>;
            @unroll for (var part = 0u; part < BATCH; part++) {
                let at = cols_in_tensor(tile, step, 4u * ((first + part) * SHARERS + sharer()));
                cols[part] = read_cols(tensor, at, min(head_col(n), HEAD_SIZE - 8u) / PER_CHUNK);
            }
            @unroll for (var part = 0u; part < BATCH; part++) {
                let owner = (first + part) * SHARERS + sharer();
                let left = offered_by(thread.index / ROW_THREADS * ROW_THREADS + owner);
                @unroll for (var half = 0u; half < 2u; half++) {
                    let sums = &acc[n + half][0];
                    if is_guarded { *sums = mma_seen(left, cols[part][half], *sums, 4u * owner, tile, step); } else { *sums = mma(left, cols[part][half], *sums); }
                }
            }
        }
    }
    return acc;
}

fn add_weighted(tensor: u32, acc: Accumulators, weights: Scores, loaded: Loaded, tile: Tile, step: Step) -> Accumulators {
    offer(mat4x4(weights[0][0], weights[1][0], weights[2][0], weights[3][0]));
    // One branch serves the whole loop.
    if loaded.is_guarded { return add_offered(tensor, acc, tile, step, true); }
    return add_offered(tensor, acc, tile, step, false);
}

fn scale_rows(before: Accumulators, factors: PerRow) -> Accumulators {
    var acc = before;
    @unroll for (var i = 0u; i < 4u * FRAGMENTS_N; i++) { acc[i / 4u][0][i % 4u] *= factors[i % 4u]; }
    return acc;
}

fn has_overflowed(acc: Accumulators) -> bool {
    var total = acc[0][0];
    @unroll for (var n = 0u; n < FRAGMENTS_N - 1u; n++) { total += acc[n + 1u][0]; }
    return !all(are_finite(total[0] + total[1] + total[2] + total[3]));
}

// It is complete in the first sharer.
fn total_of_sharers(own: AccFragment) -> AccFragment {
    if SHARERS == 1u { return own; }
    offer(own);
    var total = own;
    for (var next = sharer() + 1u; next < SHARERS; next++) { total += offered_by(thread.index + (next - sharer()) * HEAD_THREADS); }
    return total;
}

fn store_rows(result: u32, tile: Tile, acc: Accumulators, factors: PerRow) {
    @unroll for (var n = 0u; n < FRAGMENTS_N; n += 2u) {
        let low = total_of_sharers(acc[n][0]);
        let high = total_of_sharers(acc[n + 1u][0]);
        if sharer() == 0u {
            @unroll for (var i = 0u; i < 4u; i++) { store_values(result, tile, thread_row(i), head_col(n), Values(low[i], high[i]) * factors[i]); }
        }
    }
}
