// values[z, e] = a[z, row of e] · b[z, column of e]
//
// a is [Z, M, K], b is [Z, N, K] and values is [Z, nnz]. A team owns eight neighbouring entries, whatever
// their rows, so every team has the same work. Its lanes share K.

struct Params { teams: u32, units: u32, nnz: u32, m: u32, n: u32, k: u32 }
@group(0) @binding(0) var<uniform> params: Params;
{{ input("rows") }}
{{ input("indices") }}
{{ input("a") }}
{{ input("b") }}
{{ output("values") }}

fn join_low(left: vec4<f32>, right: vec4<f32>) -> vec4<f32> { return left + right; }
fn join_high(left: vec4<f32>, right: vec4<f32>) -> vec4<f32> { return left + right; }
#set reductions = [["low", "vec4<f32>"], ["high", "vec4<f32>"]]
#include "common/team.wgsl"

#for name in ["a", "b"]
fn fetch_{{ name }}(row: u32, col: u32) -> Values {
    return read_{{ name }}(row + col / PER_CHUNK, 0u, {{ "params.k - col" if ragged else "8u" }});
}
#endfor

@compute @workgroup_size(THREADS)
fn main(invocation: Invocation) {
    let thread = thread_index(invocation);
    let team = min(team_index(invocation), params.teams - 1u);
    let z = team / params.units;
    let unit = team % params.units;
    #for half in range(2)
    let rows_{{ half }} = z * params.m + load_rows(2u * unit + {{ half }}u);
    let columns_{{ half }} = z * params.n + load_indices(2u * unit + {{ half }}u);
    #endfor

    var sums = Values();
    var col = thread % LANES * 8u;
    #if unrolled
    // Most units lie within one row, and then read it once.
    for (; rows_0.x == rows_1.w && col < params.k; col += LANES * 8u) {
        let left = fetch_a(a_row(rows_0.x), col);
        sums += Values(
            #for i in range(8)
            dot_values(left, fetch_b(b_row(columns_{{ i // 4 }}[{{ i % 4 }}]), col)),
            #endfor
        );
    }
    #endif
    for (; col < params.k; col += LANES * 8u) {
        sums += Values(
            #for i in range(8)
            dot_values(fetch_a(a_row(rows_{{ i // 4 }}[{{ i % 4 }}]), col), fetch_b(b_row(columns_{{ i // 4 }}[{{ i % 4 }}]), col)),
            #endfor
        );
    }
    let results = Values(team_low(sums[0], thread), team_high(sums[1], thread));
    if thread % LANES == 0u && team_index(invocation) < params.teams {
        write_values(values_row(z), unit * 8u, params.nnz, results);
    }
}
