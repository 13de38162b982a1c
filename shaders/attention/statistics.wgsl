// What the gradients need of each query row: log2 of the weight of a zero score, and do·o. A team takes two rows.
// The sequences' lengths are copied in front, which saves those kernels a binding.

#set reductions = [["means", "vec2<f32>"]]
#include "common/team.wgsl"
#include "attention/parts/weights.wgsl"

const HEAD_SIZE = {{ head_size }}u;

struct Params { sequences: u32, heads: u32, queries: u32, has_lengths: u32 }
#include "common/params.wgsl"
{{ input("o") }}
{{ input("d_o") }}
{{ input("lse", "u32") }}
{{ input("lengths", "i32") }}
{{ output("statistics", "vec4<i32>") }}

fn join_means(one: vec2<f32>, other: vec2<f32>) -> vec2<f32> { return one + other; }

fn share_of_mean(row: u32, col: u32) -> f32 {
    if col >= HEAD_SIZE { return 0.0; }
    return dot_values(read_o(o_row(row), col, HEAD_SIZE), read_d_o(d_o_row(row), col, HEAD_SIZE));
}

// All scores of a row without an lse are hidden, so any finite offset gives them no weight.
fn offset_of(head: u32, place: u32) -> f32 {
    let bits = load_lse(lse_row(head) + place);
    return LOG2_LIFT - bitcast<f32>(select(bits, 0u, bits == MINUS_INFINITY_BITS)) * LOG2_E;
}

@compute @workgroup_size(THREADS)
fn main({{ team_arguments }}) {
    let thread = thread_index(invocation);
    let pair = team_index(invocation);
    let head_pairs = div_ceil(params.queries, 2u);
    let head = min(pair / head_pairs, params.heads - 1u);
    let places = min(pair % head_pairs * 2u + vec2(0u, 1u), vec2(params.queries - 1u));
    let rows = head * params.queries + places;
    let col = thread % LANES * 8u;
    let means = team_means(vec2(share_of_mean(rows.x, col), share_of_mean(rows.y, col)), thread);
    if col == 0u && pair < params.heads * head_pairs {
        let of_rows = vec4(offset_of(head, places.x), means.x, offset_of(head, places.y), means.y);
        store_statistics(params.sequences + pair, bitcast<vec4<i32>>(of_rows));
        if params.has_lengths != 0u && pair < params.sequences { store_statistics(pair, vec4(load_lengths(lengths_row(0u) + pair))); }
    }
}
