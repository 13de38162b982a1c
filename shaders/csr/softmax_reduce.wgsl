// Combines the statistics of a long row's segments: (max, Σ exp(values − max)), or for the gradient (Σ y·dy, Σ y).
// For each z, `statistics` holds the segments' and then the rows'. A team owns one row.

struct Params { teams: u32, first_segment: u32, segments: u32 }
@group(0) @binding(0) var<uniform> params: Params;
// (first segment, segments, the place of the row's statistics)
{{ input("segments") }}
{{ output("statistics", "vec2<f32>") }}

#include "lib/softmax.wgsl"
#include "lib/team.wgsl"
{{ team_reduction("team_combine", "vec2<f32>", combine="combine", once=true) }}

fn combine(left: vec2<f32>, right: vec2<f32>) -> vec2<f32> {
    if IS_BACKWARD { return left + right; }
    let row_max = max(left.x, right.x);
    return vec2(row_max, left.y * exp(left.x - pivot_of(row_max)) + right.y * exp(right.x - pivot_of(row_max)));
}

fn compute(team: u32, lane: u32) {
    let clamped = min(team, params.teams - 1u);
    let base = statistics_row(clamped / params.segments);
    let row = load_segments(params.first_segment + clamped % params.segments);
    var own = vec2(select(minus_infinity(), 0.0, IS_BACKWARD), 0.0);
    for (var i = lane; i < row.y; i += TEAM_SIZE) { own = combine(own, load_statistics(base + row.x + i)); }
    let combined = team_combine(own);
    if lane == 0u && team < params.teams { store_statistics(base + row.z, combined); }
}
