// From a token's logits to its experts and their weights, by the ROUTING_THREADS threads of a workgroup.
//
//   score    the softmax or the sigmoid of logit + router_bias
//   experts  the k best, best first; a tie goes to the lower one. They rank by logit, or by score + selection_bias
//            within the best groups. Unless `router.ranks` is set, they are already in `indices`.
//   weights  the chosen scores, perhaps divided by their sum, times `scale`; or the caller's, copied.
//            After them comes the shared expert's, if it has a gate: sigmoid(x . w_shared_router).
//
// The kernel declares `x` and `indices`, and has experts, k, d, renormalize and scale in its params.

#include "routing/key.wgsl"

#if router.routing == "given"
{{ input("given", "f32") }}
#else
{{ input("logits", "f32") }}
#endif
#if router.has_router_bias
{{ input("router_bias", "f32") }}
#endif
#if router.has_selection_bias
{{ input("selection_bias", "f32") }}
#endif
#if router.gates_shared
{{ input("w_shared_router", "vec4<f32>" if router.has_wide_gate else "vec4<u32>") }}
#endif
{{ output("choice_weights", "f32") }}

// The leaders are the first subgroup, or without subgroups all threads.
struct RoutingThread { thread: u32, subgroup: u32, lane: u32, lanes: u32 }

#if SUBGROUP_MIN
// It runs from a cold instruction cache. A stride that the compiler cannot know keeps its loops rolled.
fn routing_thread(thread: u32, subgroup: u32, lane: u32, lanes: u32) -> RoutingThread {
    return RoutingThread(thread, subgroup, lane, lanes + hidden_zero());
}

fn leads(me: RoutingThread) -> bool { return me.subgroup == 0u; }
fn leaders_sum(me: RoutingThread, value: f32) -> f32 { return subgroupAdd(value); }
fn leaders_max(me: RoutingThread, value: u32) -> u32 { return subgroupMax(value); }
#else
const_assert ROUTING_THREADS == 128u;

fn leads(me: RoutingThread) -> bool { return true; }
#for name, type, join in [["sum", "f32", "%s + %s"], ["max", "u32", "max(%s, %s)"]]

var<workgroup> {{ name }}_terms: array<{{ type }}, ROUTING_THREADS>;

fn leaders_{{ name }}(me: RoutingThread, value: {{ type }}) -> {{ type }} {
    // The last call's terms have been read.
    workgroupBarrier();
    {{ name }}_terms[me.thread] = value;
    workgroupBarrier();
    // Eight terms, then sixteen of those: short code, since it runs from a cold instruction cache.
    var own = {{ name }}_terms[me.thread % 16u];
    #for index in range(1, 8)
    own = {{ join | format("own", name ~ "_terms[me.thread % 16u + " ~ 16 * index ~ "u]") }};
    #endfor
    workgroupBarrier();
    {{ name }}_terms[me.thread] = own;
    workgroupBarrier();
    var four = vec4({% for index in range(4) %}{{ name }}_terms[{{ index }}u], {% endfor %});
    #for first in [4, 8, 12]
    {
        let terms = vec4({% for index in range(4) %}{{ name }}_terms[{{ first + index }}u], {% endfor %});
        four = {{ join | format("four", "terms") }};
    }
    #endfor
    let two = {{ join | format("four.xy", "four.zw") }};
    return {{ join | format("two.x", "two.y") }};
}
#endfor
#endif
#if router.routing != "given"

fn logit(token: u32, expert: u32) -> f32 {
    return load_logits(logits_row(token) + expert){{ " + load_router_bias(router_bias_row(0u) + expert)" if router.has_router_bias else "" }};
}

#if router.routing == "softmax"
// For the leaders: the largest logit, and the sum of the exponentials below it.
fn normalizer(token: u32, me: RoutingThread) -> vec2<f32> {
    var own = 0u;
    for (var expert = me.lane; expert < params.experts; expert += me.lanes) { own = max(own, key_of(logit(token, expert))); }
    let largest = score_of(leaders_max(me, own));
    var share = 0.0;
    for (var expert = me.lane; expert < params.experts; expert += me.lanes) { share += exp(logit(token, expert) - largest); }
    return vec2(largest, leaders_sum(me, share));
}

fn score(token: u32, expert: u32, by: vec2<f32>) -> f32 { return exp(logit(token, expert) - by.x) / by.y; }
#else
fn normalizer(token: u32, me: RoutingThread) -> vec2<f32> { return vec2(0.0); }
fn score(token: u32, expert: u32, by: vec2<f32>) -> f32 { return sigmoid(vec4(logit(token, expert))).x; }
#endif
#if router.ranks
#include "moe/choice.wgsl"
#else

fn chosen_expert(token: u32, slot: u32) -> u32 { return u32(clamp(load_indices(indices_row(token) + slot), 0, i32(params.experts) - 1)); }
#endif
#endif

// For the leaders, after any `choose`.
fn store_routing(token: u32, me: RoutingThread) {
    let row = choice_weights_row(token);
    #if router.gates_shared
    var gate = 0.0;
    for (var col = 8u * me.lane; col < params.d; col += 8u * me.lanes) {
        gate += dot_values(read_x(x_row(token), col, params.d), read_w_shared_router(w_shared_router_row(0u), col, params.d));
    }
    gate = leaders_sum(me, gate);
    if me.lane == 0u { store_choice_weights(row + params.k, sigmoid(vec4(gate)).x); }
    #endif
    #if router.routing == "given"
    for (var slot = me.lane; slot < params.k; slot += me.lanes) { store_choice_weights(row + slot, load_given(given_row(token) + slot)); }
    #else
    let by = normalizer(token, me);
    var factor = params.scale;
    if params.renormalize != 0u {
        var share = 0.0;
        for (var slot = me.lane; slot < params.k; slot += me.lanes) { share += score(token, chosen_expert(token, slot), by); }
        factor /= leaders_sum(me, share) + 1e-20;
    }
    for (var slot = me.lane; slot < params.k; slot += me.lanes) {
        store_choice_weights(row + slot, score(token, chosen_expert(token, slot), by) * factor);
        #if router.ranks
        store_indices(indices_row(token) + slot, i32(chosen_expert(token, slot)));
        #endif
    }
    #endif
}
