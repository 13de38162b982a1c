// c[z, i] = Σ partials[z, slot], over the slots of each line i that was cut into segments.
//
// partials is [Z, slots, K] in f32, and c is [Z, lines, K]. A team owns eight columns of one line.

struct Params { teams: u32, long_lines: u32, lines: u32, slots: u32, k: u32 }
@group(0) @binding(0) var<uniform> params: Params;
// (first slot, slots, line)
{{ input("long_lines") }}
{{ input("partials", "vec4<f32>") }}
{{ output("c") }}

#include "lib/team.wgsl"
#include "lib/promote.wgsl"
{{ team_reduction("sum_low", "vec4<f32>", once=true) }}
{{ team_reduction("sum_high", "vec4<f32>", once=true) }}

fn compute(team: u32, lane: u32) {
    let clamped = min(team, params.teams - 1u);
    let tiles = div_ceil(params.k, 8u);
    let col = clamped % tiles * 8u;
    let z = clamped / tiles / params.long_lines;
    let line = load_long_lines(clamped / tiles % params.long_lines);

    var sums = Values();
    var totals = Values();
    for (var slot = lane; slot < line.y; slot += TEAM_SIZE) {
        if is_promotion_due(slot / TEAM_SIZE) { sums = promote_values(&totals, sums); }
        sums += read_partials(partials_row(z * params.slots + line.x - params.lines + slot), col, params.k);
    }
    if PROMOTION_TRIPS > 0u { sums += totals; }
    let results = Values(sum_low(sums[0]), sum_high(sums[1]));
    if lane == 0u && team < params.teams { write_c(c_row(z * params.lines + line.z), col, params.k, results); }
}
