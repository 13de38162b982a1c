// weights[token, slot] = softmax(logits[token]) at the chosen expert. Renormalised, the softmax runs over the
// chosen experts alone, which is the same as dividing by their sum. A workgroup owns one token.

struct Params { experts: u32, k: u32, renormalize: u32 }
@group(0) @binding(0) var<uniform> params: Params;
{{ input("logits", "f32") }}
{{ input("indices", "i32") }}
{{ output("weights", "f32") }}

const THREADS = 32u;
var<workgroup> shares: array<vec2<f32>, THREADS>;

fn chosen_logit(token: u32, slot: u32) -> f32 {
    let expert = clamp(load_indices(indices_row(token) + slot), 0, i32(params.experts) - 1);
    return load_logits(logits_row(token) + u32(expert));
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let token = group_index(id);
    if token >= group_count() { return; }
    let largest = chosen_logit(token, 0u);
    // The sums over all experts and over the chosen ones.
    var share = vec2(0.0);
    for (var expert = thread; expert < params.experts; expert += THREADS) {
        share.x += exp(load_logits(logits_row(token) + expert) - largest);
    }
    for (var slot = thread; slot < params.k; slot += THREADS) {
        share.y += exp(chosen_logit(token, slot) - largest);
    }
    shares[thread] = share;
    workgroupBarrier();
    let sums = {% for i in range(32) %}shares[{{ i }}]{{ " + " if i < 31 else "" }}{% endfor %};
    // A NaN among all the logits spoils the softmax, and so the renormalised one too.
    let total = select(sums.x, sums.y, params.renormalize != 0u && !is_nan(sums.x));
    for (var slot = thread; slot < params.k; slot += THREADS) {
        store_weights(weights_row(token) + slot, exp(chosen_logit(token, slot) - largest) / total);
    }
}
