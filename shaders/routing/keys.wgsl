// The keys that the top-k kernels sort.
//
// scores is [tokens, groups * PARTS], f32. A group's score is the sum of its parts, scaled, plus its bias.

#include "routing/key.wgsl"

// Only merging uses `length`.
struct Params { tokens: u32, groups: u32, k: u32, scale: f32, length: u32 }
@group(0) @binding(0) var<uniform> params: Params;
{{ input("scores", "vec4<f32>") }}
{{ input("bias", "vec4<f32>") }}
{{ output("indices", "i32") }}

const PARTS = {{ parts }}u;

// The keys of four groups from `first`, a multiple of 4.
fn four_keys(token: u32, first: u32) -> vec4<u32> {
    #if parts == 1
    let sums = load_scores(scores_row(token) + first / 4u);
    #else
    var sums = vec4(0.0);
    let groups = min(first + vec4(0u, 1u, 2u, 3u), vec4(params.groups - 1u));
    for (var part = 0u; part < PARTS; part++) {
        sums += vec4({% for lane in "xyzw" %}scores_element(scores_row(token), groups.{{ lane }} * PARTS + part), {% endfor %});
    }
    #endif
    let score = sums * params.scale + load_bias(bias_row(0u) + first / 4u);
    let keys = vec4(key_of(score.x), key_of(score.y), key_of(score.z), key_of(score.w));
    return select(vec4(0u), keys, first + vec4(0u, 1u, 2u, 3u) < vec4(params.groups));
}
