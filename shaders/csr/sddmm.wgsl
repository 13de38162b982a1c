// values[z, e] = a[z, row of e] · b[z, column of e]
//
// a is [Z, M, K], b is [Z, N, K] and values is [Z, nnz]. A team owns a unit: eight neighbouring entries, whatever
// their rows, so every team has the same work. Its lanes share K, and its first four each store two entries.
#set halves = not IS_F32

struct Params { teams: u32, units: u32, nnz: u32, m: u32, n: u32, k: u32 }
@group(0) @binding(0) var<uniform> params: Params;
#if sample.is_tiled
// The units, ordered so that a workgroup's have many columns in common.
{{ input("order", "u32") }}
#endif
{{ input("rows") }}
{{ input("indices") }}
{{ input("a") }}
{{ input("b") }}
{{ output("values", "u32" if halves else "vec2<u32>") }}

fn join_pair(left: vec2<f32>, right: vec2<f32>) -> vec2<f32> { return left + right; }
fn join_four(left: vec4<f32>, right: vec4<f32>) -> vec4<f32> { return left + right; }
#set trades = SUBGROUP_MIN >= 4
#set reductions, apart = ([["pair", "vec2<f32>"]], 4) if trades else ([["four", "vec4<f32>"]], 1)
#include "common/team.wgsl"
#if PROMOTION_TRIPS
#include "lib/promote.wgsl"
#endif

// The team's sums of the entries 2i and 2i + 1, in lane i of every four.
fn own_pair(sums: Values, thread: u32) -> vec2<f32> {
    let is_later = (vec2(thread) & vec2(2u, 1u)) != vec2(0u);
    #if trades
    // Two lanes trade the halves that they do not keep, which takes a third of the shuffles.
    let four = select(sums[0], sums[1], is_later.x) + subgroupShuffleXor(select(sums[1], sums[0], is_later.x), 2u);
    let pair = select(four.xy, four.zw, is_later.y) + subgroupShuffleXor(select(four.zw, four.xy, is_later.y), 1u);
    return team_pair(pair, thread);
    #else
    let four = select(team_four(sums[0], thread), team_four(sums[1], thread), is_later.x);
    return select(four.xy, four.zw, is_later.y);
    #endif
}

#for name in ["a", "b"]
fn fetch_{{ name }}(row: u32, chunk: u32) -> vec4<u32> {
    let words = load_{{ name }}({{ name }}_row(row) + chunk);
    return {{ "mask_chunk(words, params.k - chunk * PER_CHUNK)" if ragged else "words" }};
}
#endfor

fn add_terms(sum: f32, left: Values, right: vec4<u32>) -> f32 {
    let factors = unpack(right);
    return sum{% for i in range(8 if halves else 4) %} + left[{{ i // 4 }}][{{ i % 4 }}] * factors[{{ i // 4 }}][{{ i % 4 }}]{% endfor %};
}

@compute @workgroup_size(THREADS)
fn main({{ team_arguments }}) {
    let thread = thread_index(invocation);
    let team = min(team_index(invocation), params.teams - 1u);
    let z = {{ "team / params.units" if is_batched else "0u" }};
    let unit = {{ "load_order" if sample.is_tiled else "" }}(team - z * params.units);
    #for half in range(2)
    let rows_{{ half }} = z * params.m + load_rows(2u * unit + {{ half }}u);
    let columns_{{ half }} = z * params.n + load_indices(2u * unit + {{ half }}u);
    #endfor

    var sums = Values();
    #if PROMOTION_TRIPS
    var totals = Values();
    #endif
    var chunk = thread % LANES;
    let chunks = div_ceil(params.k, PER_CHUNK);
    #if sample.has_row_loop
    for (; rows_0.x == rows_1.w && chunk < chunks; chunk += LANES) {
        #if PROMOTION_TRIPS
        if chunk / LANES % {{ PROMOTION_TRIPS }}u == 0u { sums = promote_values(&totals, sums); }
        #endif
        let left = unpack(fetch_a(rows_0.x, chunk));
        #for i in range(8)
        #set at = "[" ~ i // 4 ~ "][" ~ i % 4 ~ "]"
        sums{{ at }} = add_terms(sums{{ at }}, left, fetch_b(columns_{{ i // 4 }}[{{ i % 4 }}], chunk));
        #endfor
    }
    #endif
    for (; chunk < chunks; chunk += LANES) {
        #if PROMOTION_TRIPS
        if chunk / LANES % {{ PROMOTION_TRIPS }}u == 0u { sums = promote_values(&totals, sums); }
        #endif
        let first = fetch_a(rows_0.x, chunk);
        #for i in range(8)
        let right_{{ i }} = fetch_b(columns_{{ i // 4 }}[{{ i % 4 }}], chunk);
        #endfor
        var left = unpack(first);
        #for i in range(8)
        #set at = "[" ~ i // 4 ~ "][" ~ i % 4 ~ "]"
        #set row = "rows_" ~ i // 4 ~ "[" ~ i % 4 ~ "]"
        #if i > 0
        if {{ row }} != rows_{{ (i - 1) // 4 }}[{{ (i - 1) % 4 }}] { left = unpack(fetch_a({{ row }}, chunk)); }
        #endif
        sums{{ at }} = add_terms(sums{{ at }}, left, right_{{ i }});
        #endfor
    }
    let pair = own_pair({{ "totals + sums" if PROMOTION_TRIPS else "sums" }}, thread);
    let place = 4u * unit + thread % LANES;
    if thread % LANES < 4u && 2u * place < params.nnz && team_index(invocation) < params.teams {
        store_values(values_row(z) + place, {{ "pack_pair(pair)" if halves else "bitcast<vec2<u32>>(pair)" }});
    }
}
