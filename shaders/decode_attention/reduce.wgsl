// o = the splits that partial.wgsl has left, each weighed by its row sum, with a sink's share taken out.
// o is [HEADS · HEAD_SIZE], and sinks is [HEADS]. A team owns eight elements of one head, and a lane one split.

struct Params { positions: u32, window: u32 }
@group(0) @binding(0) var<uniform> params: Params;
{{ input("partials", "vec4<f32>") }}
{{ input("sinks", "f32") if HAS_SINKS }}
{{ output("o") }}

#include "lib/team.wgsl"
#include "decode_attention/splits.wgsl"
{{ team_reduction("team_max", "f32", combine="max", once=true) }}
{{ team_reduction("team_sum", "f32", once=true) }}
{{ team_reduction("team_sum_low", "vec4<f32>", once=true) }}
{{ team_reduction("team_sum_high", "vec4<f32>", once=true) }}

const_assert SPLITS <= TEAM_SIZE;
const HEAD_EIGHTS = HEAD_SIZE / 8u;

fn compute(team: u32, lane: u32) {
    let head = min(team / HEAD_EIGHTS, HEADS - 1u);
    let row = partials_row(head * SPLITS + min(lane, SPLITS - 1u));
    // These loads do not wait for the length. An unused split holds what an earlier call left.
    var values = read_partials(row, team % HEAD_EIGHTS * 8u, HEAD_SIZE);
    var statistics = load_partials(row + HEAD_SIZE / 4u).xy;
    #if HAS_SINKS
    let sink = load_sinks(sinks_row(0u) + head);
    #else
    let sink = NO_MAX;
    #endif
    if lane >= find_splits().count {
        values = Values();
        statistics = vec2(NO_MAX, 0.0);
    }
    let row_max = max(team_max(statistics.x), sink);
    let rescale = exp(statistics.x - row_max);
    let row_sum = team_sum(statistics.y * rescale) + select(0.0, exp(sink - row_max), HAS_SINKS);
    let sums = Values(team_sum_low(values[0] * rescale), team_sum_high(values[1] * rescale));
    if lane == 0u && team < HEADS * HEAD_EIGHTS { write_o(o_row(0u), 8u * team, HEADS * HEAD_SIZE, sums * (1.0 / row_sum)); }
}
