// Joins the sums of a long row's segments: (maximum, Σ exp(values − maximum)), or for the gradient (Σ y·dy, Σ y).
//
// A team owns one row. For each z, `sums` holds the segments' and then the rows'.

struct Params { teams: u32, first_segment: u32, segments: u32 }
@group(0) @binding(0) var<uniform> params: Params;
// (first segment, segments, the place of the row's sums)
{{ input("segments") }}
{{ output("sums", "vec2<f32>") }}

#include "lib/softmax.wgsl"
fn join_parts(left: vec2<f32>, right: vec2<f32>) -> vec2<f32> {
    #if backward
    return left + right;
    #else
    let row_max = max(left.x, right.x);
    return vec2(row_max, left.y * exp(left.x - pivot_of(row_max)) + right.y * exp(right.x - pivot_of(row_max)));
    #endif
}
#set reductions = [["parts", "vec2<f32>"]]
#include "common/team.wgsl"

@compute @workgroup_size(THREADS)
fn main({{ team_arguments }}) {
    let thread = thread_index(invocation);
    let team = min(team_index(invocation), params.teams - 1u);
    let before = sums_row(team / params.segments);
    let row = load_segments(params.first_segment + team % params.segments);
    var own = vec2({{ "0.0" if backward else "minus_infinity()" }}, 0.0);
    for (var part = thread % LANES; part < row.y; part += LANES) { own = join_parts(own, load_sums(before + row.x + part)); }
    let joined = team_parts(own, thread);
    if thread % LANES == 0u && team_index(invocation) < params.teams { store_sums(before + row.z, joined); }
}
