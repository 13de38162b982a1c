// The keys that the top-k kernels sort. scores is [tokens, groups * PARTS] and bias [groups], in f32; indices is [tokens, k].
// A group's score is the sum of its parts, scaled, plus its bias.

// Only merging uses `length`.
struct Params { tokens: u32, groups: u32, k: u32, scale: f32, length: u32 }
@group(0) @binding(0) var<uniform> params: Params;
{{ input("scores", "vec4<f32>") }}
{{ input("bias", "vec4<f32>") }}
{{ output("indices", "i32") }}

// The keys of four groups from `first`, a multiple of 4.
// Those past the last group are zero, so they lose to every group.
fn four_keys(token: u32, first: u32) -> vec4<u32> {
    #if PARTS == 1
    let sums = load_scores(scores_row(token) + first / 4u);
    #else
    var sums = vec4(0.0);
    let groups = min(first + vec4(0u, 1u, 2u, 3u), vec4(params.groups - 1u));
    for (var part = 0u; part < PARTS; part++) {
        @unroll for (var i = 0u; i < 4u; i++) { sums[i] += scores_element(scores_row(token), groups[i] * PARTS + part); }
    }
    #endif
    let score = sums * params.scale + load_bias(bias_row(0u) + first / 4u);
    let keys = vec4(key_of(score.x), key_of(score.y), key_of(score.z), key_of(score.w));
    return select(vec4(0u), keys, first + vec4(0u, 1u, 2u, 3u) < vec4(params.groups));
}
