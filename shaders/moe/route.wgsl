// From a token's logits to its experts and their weights. A workgroup owns one token.
//
//   score    the softmax or the sigmoid of logit + router_bias
//   indices  the k best experts, best first; a tie goes to the lower one. They rank by logit, or by
//            score + selection_bias within the best groups. Unless `ranks` is set, they are an input.
//   weights  the chosen scores, perhaps divided by their sum, times `scale`; or the caller's, copied.
//            After them comes the shared expert's, if it has a gate: sigmoid(x . w_shared_router).

#include "common/silu.wgsl"
#include "routing/key.wgsl"

struct Params { experts: u32, k: u32, renormalize: u32, scale: f32, d: u32 }
@group(0) @binding(0) var<uniform> params: Params;
#if routing == "given"
{{ input("given", "f32") }}
#else
{{ input("logits", "f32") }}
{{ (output if ranks else input)("indices", "i32") }}
#endif
#if has_router_bias
{{ input("router_bias", "f32") }}
#endif
#if has_selection_bias
{{ input("selection_bias", "f32") }}
#endif
#if gates_shared
{{ input("x") }}
{{ input("w_shared_router") }}
#endif
{{ output("weights", "f32") }}

fn join_sum(a: f32, b: f32) -> f32 { return a + b; }
fn join_max(a: f32, b: f32) -> f32 { return max(a, b); }
#set reductions = [["sum", "f32"], ["max", "f32"]]
#include "common/team.wgsl"

const_assert LANES == THREADS;
#if routing != "given"

fn logit(token: u32, expert: u32) -> f32 {
    return load_logits(logits_row(token) + expert){{ " + load_router_bias(router_bias_row(0u) + expert)" if has_router_bias else "" }};
}

#if routing == "softmax"
// The largest logit, and the sum of the exponentials below it.
fn normalizer(token: u32, thread: u32) -> vec2<f32> {
    var own = logit(token, min(thread, params.experts - 1u));
    for (var expert = thread + THREADS; expert < params.experts; expert += THREADS) { own = max(own, logit(token, expert)); }
    let largest = team_max(own, thread);
    var share = 0.0;
    for (var expert = thread; expert < params.experts; expert += THREADS) { share += exp(logit(token, expert) - largest); }
    return vec2(largest, team_sum(share, thread));
}

fn score(token: u32, expert: u32, by: vec2<f32>) -> f32 { return exp(logit(token, expert) - by.x) / by.y; }
#else
fn normalizer(token: u32, thread: u32) -> vec2<f32> { return vec2(0.0); }
fn score(token: u32, expert: u32, by: vec2<f32>) -> f32 { return sigmoid(vec4(logit(token, expert))).x; }
#endif
#if ranks

// The experts that a thread ranks, and room for all, in which the spare keys are zero.
const TURNS = {{ turns }}u;
var<workgroup> keys: array<u32, TURNS * THREADS>;
var<workgroup> chosen: array<u32, TURNS * THREADS>;

fn chosen_expert(token: u32, slot: u32) -> u32 { return chosen[slot]; }

fn expert_key(token: u32, expert: u32, by: vec2<f32>) -> u32 {
    if expert >= params.experts { return 0u; }
    #if has_selection_bias
    return key_of(score(token, expert, by) + load_selection_bias(selection_bias_row(0u) + expert));
    #else
    return key_of({{ "score(token, expert, by)" if groups else "logit(token, expert)" }});
    #endif
}
#if groups

const GROUPS = {{ groups.count }}u;
const GROUP_SIZE = {{ groups.size }}u;
var<workgroup> group_keys: array<u32, GROUPS>;

// Zeroes the keys of the experts outside the best groups.
fn limit_groups(thread: u32) {
    for (var group = thread; group < GROUPS; group += THREADS) {
        var best = vec2(0u);
        for (var member = 0u; member < GROUP_SIZE; member++) {
            let key = keys[group * GROUP_SIZE + member];
            best = vec2(max(best.x, key), max(best.y, min(best.x, key)));
        }
        group_keys[group] = key_of(score_of(best.x) + score_of(best.y));
    }
    workgroupBarrier();
    for (var expert = thread; expert < params.experts; expert += THREADS) {
        let group = expert / GROUP_SIZE;
        var better = 0u;
        for (var other = 0u; other < GROUPS; other++) { better += u32(group_keys[other] > group_keys[group] - u32(other < group)); }
        if better >= {{ groups.kept }}u { keys[expert] = 0u; }
    }
    workgroupBarrier();
}
#endif

// An expert's place is the number of those that beat it.
fn choose(token: u32, thread: u32, by: vec2<f32>) {
    for (var turn = 0u; turn < TURNS; turn++) { keys[turn * THREADS + thread] = expert_key(token, turn * THREADS + thread, by); }
    workgroupBarrier();
    #if groups
    limit_groups(thread);
    #endif
    for (var expert = thread; expert < params.experts; expert += THREADS) {
        let key = keys[expert];
        if key == 0u { continue; }
        var better = vec4(0u);
        for (var first = 0u; first < TURNS * THREADS; first += 4u) {
            better += beating(vec4(keys[first], keys[first + 1u], keys[first + 2u], keys[first + 3u]), first, key, expert);
        }
        let rank = better.x + better.y + better.z + better.w;
        if rank < params.k {
            chosen[rank] = expert;
            store_indices(indices_row(token) + rank, i32(expert));
        }
    }
    workgroupBarrier();
}
#else

fn chosen_expert(token: u32, slot: u32) -> u32 { return u32(clamp(load_indices(indices_row(token) + slot), 0, i32(params.experts) - 1)); }
#endif
#endif

@compute @workgroup_size(THREADS)
fn main(invocation: Invocation) {
    // Spare workgroups repeat the last token, since returning here would look non-uniform to a browser's compiler.
    let token = min(group_index(invocation.group), group_count() - 1u);
    let thread = thread_index(invocation);
    #if gates_shared
    var gate = 0.0;
    for (var col = 8u * thread; col < params.d; col += 8u * THREADS) {
        gate += dot_values(read_x(x_row(token), col, params.d), read_w_shared_router(w_shared_router_row(0u), col, params.d));
    }
    gate = team_sum(gate, thread);
    if thread == 0u { store_weights(weights_row(token) + params.k, sigmoid(vec4(gate)).x); }
    // That sum has been read.
    workgroupBarrier();
    #endif
    #if routing == "given"
    for (var slot = thread; slot < params.k; slot += THREADS) { store_weights(weights_row(token) + slot, load_given(given_row(token) + slot)); }
    #else
    let by = normalizer(token, thread);
    #if ranks
    choose(token, thread, by);
    #else
    // The normalizer's sum has been read.
    workgroupBarrier();
    #endif
    var factor = params.scale;
    if params.renormalize != 0u {
        var share = 0.0;
        for (var slot = thread; slot < params.k; slot += THREADS) { share += score(token, chosen_expert(token, slot), by); }
        factor /= team_sum(share, thread) + 1e-20;
    }
    for (var slot = thread; slot < params.k; slot += THREADS) {
        store_weights(weights_row(token) + slot, score(token, chosen_expert(token, slot), by) * factor);
    }
    #endif
}
