// y = scale · x · transpose(w) + bias + residual, with the tensors of addends.wgsl, as a matrix-vector product for each token.
// A workgroup owns TILE_ROWS columns of one token's y.

#include "lib/matvec.wgsl"
#include "linear/addends.wgsl"

const_assert TILE_ROWS % 8u == 0u;
var<workgroup> totals: array<f32, TILE_ROWS>;

#if HAS_NORM
#include "linear/normed_vector.wgsl"
#else
fn prepare_vector(token: u32, thread: u32) {}
fn vector_values(range: RowRange, col: u32, end: u32, by_sub_blocks: bool) -> Values { return read_x(range.vector_at, col, end); }
fn vector_scale() -> f32 { return 1.0; }
#endif

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    if workgroup_index(id) >= workgroup_count() { return; }
    // Tokens run side by side, so that they share the weights in the cache.
    let token = workgroup_index(id) % params.tokens;
    let first_col = workgroup_index(id) / params.tokens * TILE_ROWS;
    let stores = 8u * thread < min(TILE_ROWS, params.cols - first_col);
    var sums = Values();
    if stores { sums = addends(token, first_col + 8u * thread); }

    prepare_vector(token, thread);
    let range = RowRange(0u, first_col + thread / TEAM_SIZE * ROWS, params.cols, TERMS, 0u, TERMS, x_row(token));
    share_sums(layer_sums(range, thread % TEAM_SIZE), thread / TEAM_SIZE, thread % TEAM_SIZE);
    if thread < TILE_ROWS { totals[thread] = row_total(0u, thread) * vector_scale(); }
    workgroupBarrier();
    if !stores { return; }
    var products: Values;
    @unroll for (var i = 0u; i < 8u; i++) { products[i / 4u][i % 4u] = totals[8u * thread + i]; }
    store_sums(token, first_col + 8u * thread, sums + scaled_sums(products));
}
