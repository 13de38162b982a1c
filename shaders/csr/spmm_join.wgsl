// c[z, i] = Σ partials[z, slot], over the slots of each line i that was cut into segments.
//
// partials is [Z, slots, K] in f32, and c is [Z, lines, K]. A team owns eight columns of one line.

struct Params { teams: u32, joins: u32, lines: u32, slots: u32, k: u32 }
@group(0) @binding(0) var<uniform> params: Params;
// (first slot, slots, line)
{{ input("joins") }}
{{ input("partials", "vec4<f32>") }}
{{ output("c") }}

fn join_low(left: vec4<f32>, right: vec4<f32>) -> vec4<f32> { return left + right; }
fn join_high(left: vec4<f32>, right: vec4<f32>) -> vec4<f32> { return left + right; }
#set reductions = [["low", "vec4<f32>"], ["high", "vec4<f32>"]]
#include "common/team.wgsl"
#if PROMOTION_TRIPS
#include "lib/promote.wgsl"
#endif

@compute @workgroup_size(THREADS)
fn main({{ team_arguments }}) {
    let thread = thread_index(invocation);
    let team = min(team_index(invocation), params.teams - 1u);
    let units = div_ceil(params.k, 8u);
    let col = team % units * 8u;
    let z = team / units / params.joins;
    let line = load_joins(team / units % params.joins);

    var sums = Values();
    #if PROMOTION_TRIPS
    var totals = Values();
    #endif
    for (var part = thread % LANES; part < line.y; part += LANES) {
        #if PROMOTION_TRIPS
        if part / LANES % {{ PROMOTION_TRIPS }}u == 0u { sums = promote_values(&totals, sums); }
        #endif
        sums += read_partials(partials_row(z * params.slots + line.x - params.lines + part), col, params.k);
    }
    #if PROMOTION_TRIPS
    sums += totals;
    #endif
    let results = Values(team_low(sums[0], thread), team_high(sums[1], thread));
    if thread % LANES == 0u && team_index(invocation) < params.teams {
        write_c(c_row(z * params.lines + line.z), col, params.k, results);
    }
}
