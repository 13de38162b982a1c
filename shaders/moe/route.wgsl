// Each token's experts and their weights, from its logits. A workgroup owns one token.
//
//   score           the softmax or the sigmoid of logits [tokens, experts] + router_bias [experts]
//   indices         [tokens, k]: the best experts, best first; a tie goes to the lower one. They rank by logit, or by
//                   score + selection_bias [experts] within the best groups. Unless RANKS, they are an input.
//   choice_weights  [tokens, k + 1]: the chosen scores, perhaps divided by their sum, times `scale`; or a copy of `given`.
//                   The last is the shared expert's, if it has a gate: sigmoid(x[token] . w_shared_router).

struct Params { experts: u32, k: u32, renormalize: u32, scale: f32, d: u32 }
@group(0) @binding(0) var<uniform> params: Params;
{{ input("x") if GATES_SHARED }}

#include "lib/first_team.wgsl"
#include "lib/silu.wgsl"
#include "moe/routing.wgsl"

fn compute(token: u32, thread: u32) {
    if token >= workgroup_count() { return; }
    choose(token, params.k);
    if in_first_team() { store_routing(token); }
}
