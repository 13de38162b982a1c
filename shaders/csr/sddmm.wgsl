// values[z, e] = a[z, row of e] · b[z, column of e]
//
// a is [Z, M, K], b is [Z, N, K] and values is [Z, nnz]. A team owns a tile of eight neighbouring entries, whatever
// their rows, so every team has the same work. Its lanes share K, and its first four each store two entries.
const_assert TEAM_SIZE >= 4u;

struct Params { teams: u32, tiles: u32, nnz: u32, m: u32, n: u32, k: u32 }
@group(0) @binding(0) var<uniform> params: Params;
#if IS_REORDERED
// The tiles, ordered so that a workgroup's have many columns in common.
{{ input("order", "u32") }}
#else
fn load_order(place: u32) -> u32 { return place; }
#endif
{{ input("rows") }}
{{ input("indices") }}
{{ input("a") }}
{{ input("b") }}
{{ output("values", "vec2<u32>" if IS_F32 else "u32") }}

#include "lib/team.wgsl"
#include "lib/promote.wgsl"

// reduce_tile gives lane i of each quad the team's sums for the entries 2i and 2i + 1. `bits` are i's low and high bit.
#if SUBGROUP_MIN >= 4
{{ team_reduction("sum_over_quads", "vec2<f32>", stride=4) }}
// Two lanes trade the halves that they do not keep, which takes a third of the shuffles.
fn reduce_tile(sums: Values, bits: vec2<bool>) -> vec2<f32> {
    let four = select(sums[0], sums[1], bits.y) + subgroupShuffleXor(select(sums[1], sums[0], bits.y), 2u);
    return sum_over_quads(select(four.xy, four.zw, bits.x) + subgroupShuffleXor(select(four.zw, four.xy, bits.x), 1u));
}
#else
{{ team_reduction("team_sum", "vec4<f32>") }}
fn reduce_tile(sums: Values, bits: vec2<bool>) -> vec2<f32> {
    let four = select(team_sum(sums[0]), team_sum(sums[1]), bits.y);
    return select(four.xy, four.zw, bits.x);
}
#endif

fn within_k(words: vec4<u32>, chunk: u32) -> vec4<u32> {
    return select(words, mask_chunk(words, params.k - chunk * PER_CHUNK), IS_RAGGED);
}
fn fetch_a(row: u32, chunk: u32) -> vec4<u32> { return within_k(load_a(a_row(row) + chunk), chunk); }
fn fetch_b(row: u32, chunk: u32) -> vec4<u32> { return within_k(load_b(b_row(row) + chunk), chunk); }

fn add_products(start: f32, left: Values, right: Values) -> f32 {
    var sum = start;
    @unroll for (var i = 0u; i < PER_CHUNK; i++) { sum += left[i / 4u][i % 4u] * right[i / 4u][i % 4u]; }
    return sum;
}

fn compute(team: u32, lane: u32) {
    let clamped = min(team, params.teams - 1u);
    let z = select(0u, clamped / params.tiles, IS_BATCHED);
    let tile = load_order(clamped - z * params.tiles);
    let rows = array(z * params.m + load_rows(2u * tile), z * params.m + load_rows(2u * tile + 1u));
    let columns = array(z * params.n + load_indices(2u * tile), z * params.n + load_indices(2u * tile + 1u));

    var sums = Values();
    var totals = Values();
    var chunk = lane;
    let chunks = div_ceil(params.k, PER_CHUNK);
    #if HAS_ROW_LOOP
    for (; rows[0].x == rows[1].w && chunk < chunks; chunk += TEAM_SIZE) {
        if is_promotion_due(chunk / TEAM_SIZE) { sums = promote_values(&totals, sums); }
        let left = unpack(fetch_a(rows[0].x, chunk));
        @unroll for (var i = 0u; i < 8u; i++) {
            sums[i / 4u][i % 4u] = add_products(sums[i / 4u][i % 4u], left, unpack(fetch_b(columns[i / 4u][i % 4u], chunk)));
        }
    }
    #endif
    for (; chunk < chunks; chunk += TEAM_SIZE) {
        if is_promotion_due(chunk / TEAM_SIZE) { sums = promote_values(&totals, sums); }
        let first = fetch_a(rows[0].x, chunk);
        var right: array<vec4<u32>, 8>;
        @unroll for (var i = 0u; i < 8u; i++) { right[i] = fetch_b(columns[i / 4u][i % 4u], chunk); }
        var left = unpack(first);
        @unroll for (var i = 0u; i < 8u; i++) {
            let before = max(i, 1u) - 1u;
            let row = rows[i / 4u][i % 4u];
            if i > 0u && row != rows[before / 4u][before % 4u] { left = unpack(fetch_a(row, chunk)); }
            sums[i / 4u][i % 4u] = add_products(sums[i / 4u][i % 4u], left, unpack(right[i]));
        }
    }
    if PROMOTION_TRIPS > 0u { sums += totals; }

    let pair = reduce_tile(sums, (vec2(lane) & vec2(1u, 2u)) != vec2(0u));
    let place = 4u * tile + lane;
    if lane < 4u && 2u * place < params.nnz && team < params.teams {
        #if IS_F32
        store_values(values_row(z) + place, bitcast<vec2<u32>>(pair));
        #else
        store_values(values_row(z) + place, pack_pair(pair));
        #endif
    }
}
