// Keeps the skinny loop within the bound of a single product.
//
// That loop sums codes before it subtracts their offset, so its error follows a token's largest elements, even where
// those meet weights of zero. An infinity would also give NaN. The loop has the token's sum over each scale's weights, and
// this file watches those sums. A token whose sums are very uneven, very few or near the ends of f32 is multiplied again,
// with each weight decoded first.
#if IS_PACKED and not IS_IN_CHAIN

// As powers of two: the most that the sums' mean size may exceed their geometric mean by, and the range of their total.
const MOST_UNEVENNESS = 5.0;
const USUAL_SIZES = vec2(-80, 100);
const FEWEST_SUMS = 4.0;
const_assert RIGHTS == 1u;

// Of the sums that are not zero: the total of their sizes, that of their log2, and their count. All quads have the same
// sums, so each watches one token.
var<private> watched: vec4<f32>;
var<workgroup> split_watched: array<vec4<f32>, SPLITS * BLOCK_M>;
var<workgroup> has_tokens_left: atomic<u32>;

fn start_watching() { watched = vec4(0.0); }

fn watch(token_sums: array<vec4<f32>, FRAGMENTS>) {
    var sum = token_sums[0].x;
    @unroll for (var i = 0u; i < 2u * HALVES - 1u; i++) { sum = select(sum, token_sums[(i + 1u) / 4u][(i + 1u) % 4u], thread.lane / 4u == i + 1u); }
    watched.x += abs(sum);
    if sum != 0.0 { watched += vec4(0.0, log2(abs(sum)), 1.0, 0.0); }
}

fn share_watched() {
    let total = quad_total(watched);
    if thread.lane % 4u < SHARERS && thread.lane / 4u < 2u * HALVES && thread.subgroup % SUBGROUPS_N == 0u {
        split_watched[own_split() * BLOCK_M + summed_token(thread.lane / 4u)] = total;
    }
    if thread.index == 0u { atomicStore(&has_tokens_left, 0u); }
}

fn needs_care(row: u32) -> bool {
    var total = split_watched[row];
    @unroll for (var split = 0u; split < SPLITS - 1u; split++) { total += split_watched[(split + 1u) * BLOCK_M + row]; }
    let is_extreme = exponent_of(total.x) < USUAL_SIZES.x || exponent_of(total.x) > USUAL_SIZES.y;
    let is_uneven = total.z < FEWEST_SUMS || log2(total.x / total.z) - total.y / total.z > MOST_UNEVENNESS;
    return right_gain() != 0 || (bitcast<u32>(total.x) != 0u && (is_extreme || (is_uneven && has_offset(0u))));
}

// Replaces the sums of the tokens that need care, if any thread has left one.
fn sums_again(tile: Tile, is_left: bool) -> bool {
    if is_left { atomicStore(&has_tokens_left, 1u); }
    if workgroupUniformLoad(&has_tokens_left) == 0u { return false; }
    for (var item = thread.index; item < tile.rows * SPLITS * BLOCK_N; item += THREADS) {
        let row = item / (SPLITS * BLOCK_N);
        if !needs_care(row) { continue; }
        let split = item / BLOCK_N % SPLITS;
        let weights = right_col_offset(tile, min(item % BLOCK_N, tile.cols - 1u));
        var sum = 0.0;
        for (var k = split * PER_CHUNK; k < tile.k; k += SPLITS * PER_CHUNK) {
            let token = keep_first(unpack(load_left(tile, left_row_offset(tile, row) + left_k_offset(tile, k))), tile.k - k);
            sum += dot_values(token, exact_right(load_packed_right(tile, vec2(weights, right_k_offset(tile, k)), 1u), 0u));
        }
        split_sums[split_sum_at(split, 0u, row, item % BLOCK_N)] = sum;
    }
    workgroupBarrier();
    return true;
}
#else

// Plain weights have no offset, and the bound of a chain allows for it.
fn start_watching() {}
fn watch(token_sums: array<vec4<f32>, FRAGMENTS>) {}
fn share_watched() {}
fn needs_care(row: u32) -> bool { return false; }
fn sums_again(tile: Tile, is_left: bool) -> bool { return false; }
#endif
