// sums[z, i] = (peak, Σ exp(values − peak)) over row i, or for the gradient (Σ y·dy, Σ y).
//
// values, y and dy are [Z, nnz]. sums is [Z, rows + slots, 4] in f32. A team owns one segment of a row.
// When `joining`, a segment is instead the slots that a long row's segments have filled.

#include "common/softmax.wgsl"

struct Params { teams: u32, segments: u32, places: u32, nnz: u32 }
@group(0) @binding(0) var<uniform> params: Params;
// (start, count, row or slot)
{{ input("segments") }}
#if backward and not joining
{{ input("y") }}
{{ input("dy") }}
#elif not joining
{{ input("values") }}
#endif
{{ output("sums", "vec4<f32>") }}

fn join_parts(left: vec2<f32>, right: vec2<f32>) -> vec2<f32> {
    #if backward
    return left + right;
    #else
    let peak = max(left.x, right.x);
    return vec2(peak, left.y * exp(left.x - pivot_of(peak)) + right.y * exp(right.x - pivot_of(peak)));
    #endif
}
#set reductions = [["parts", "vec2<f32>"]]
#include "common/team.wgsl"

#if not joining
// The eight entries from `first`, as far as they lie in start..end.
fn unit_sums(z: u32, first: u32, start: u32, end: u32) -> vec2<f32> {
    let low = max(start, first) - first;
    #if backward
    return gradient_sums(
        keep_between(read_y(y_row(z), first, params.nnz), low, end - first, 0.0),
        keep_between(read_dy(dy_row(z), first, params.nnz), low, end - first, 0.0),
    );
    #else
    let logits = keep_between(read_values(values_row(z), first, params.nnz), low, end - first, minus_infinity());
    let peak = largest(logits);
    return vec2(peak, total(exponentials(logits - splat(pivot_of(peak)))));
    #endif
}
#endif

@compute @workgroup_size(THREADS)
fn main(invocation: Invocation) {
    let thread = thread_index(invocation);
    let lane = thread % LANES;
    let team = min(team_index(invocation), params.teams - 1u);
    let z = team / params.segments;
    let segment = load_segments(team % params.segments);
    let end = segment.x + segment.y;

    var own = vec2({{ "0.0" if backward else "minus_infinity()" }}, 0.0);
    #if joining
    for (var slot = segment.x + lane; slot < end; slot += LANES) {
        own = join_parts(own, load_sums(z * params.places + slot).xy);
    }
    #else
    for (var first = (segment.x / 8u + lane) * 8u; first < end; first += LANES * 8u) {
        own = join_parts(own, unit_sums(z, first, segment.x, end));
    }
    #endif
    let joined = team_parts(own, thread);
    if lane == 0u && team_index(invocation) < params.teams {
        store_sums(z * params.places + segment.z, vec4(joined, 0.0, 0.0));
    }
}
