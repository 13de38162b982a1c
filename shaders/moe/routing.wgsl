// The routing that route.wgsl defines, for a kernel that includes lib/first_team.wgsl and lib/silu.wgsl.
// The kernel declares `x`, and has experts, k, d, renormalize and scale in its params.

#include "routing/key.wgsl"

{{ input("given" if IS_GIVEN else "logits", "f32") }}
{{ (output if RANKS else input)("indices", "i32") if not IS_GIVEN }}
{{ input("router_bias", "f32") if HAS_ROUTER_BIAS }}
{{ input("selection_bias", "f32") if HAS_SELECTION_BIAS }}
{{ input("w_shared_router", "vec4<f32>" if HAS_WIDE_GATE else "vec4<u32>") if GATES_SHARED }}
{{ output("choice_weights", "f32") }}

// For the first team, after `choose`.
fn store_routing(token: u32) {
    let row = choice_weights_row(token);
    #if GATES_SHARED
    var gate = 0.0;
    for (var col = 8u * me.lane; col < params.d; col += 8u * me.team_size) {
        gate += dot_values(read_x(x_row(token), col, params.d), read_w_shared_router(w_shared_router_row(0u), col, params.d));
    }
    gate = team_sum(gate);
    if me.lane == 0u { store_choice_weights(row + params.k, sigmoid(vec4(gate)).x); }
    #endif
    store_choices(token, row);
}

#if IS_GIVEN
fn choose(token: u32, count: u32) {}

fn store_choices(token: u32, row: u32) {
    for (var slot = me.lane; slot < params.k; slot += me.team_size) {
        store_choice_weights(row + slot, load_given(given_row(token) + slot));
    }
}
#else
// Keys past the last expert are zero, as are those outside the best groups.
var<workgroup> keys: array<u32, KEYS>;
var<workgroup> chosen: array<u32, KEYS>;
var<workgroup> group_keys: array<u32, GROUPS>;
var<workgroup> shared_normalizer: vec2<f32>;

fn logit(token: u32, expert: u32) -> f32 {
    var value = load_logits(logits_row(token) + expert);
    #if HAS_ROUTER_BIAS
    value += load_router_bias(router_bias_row(0u) + expert);
    #endif
    return value;
}

// For the first team: the softmax's row max and row sum.
fn softmax_normalizer(token: u32) -> vec2<f32> {
    var normalizer = vec2(0.0);
    #if IS_SOFTMAX
    var best = 0u;
    for (var expert = me.lane; expert < params.experts; expert += me.team_size) { best = max(best, key_of(logit(token, expert))); }
    let row_max = score_of(team_max(best));
    var sum = 0.0;
    for (var expert = me.lane; expert < params.experts; expert += me.team_size) { sum += exp(logit(token, expert) - row_max); }
    normalizer = vec2(row_max, team_sum(sum));
    #endif
    return normalizer;
}

fn score(token: u32, expert: u32, normalizer: vec2<f32>) -> f32 {
    if IS_SOFTMAX { return exp(logit(token, expert) - normalizer.x) / normalizer.y; }
    return sigmoid(vec4(logit(token, expert))).x;
}

fn fill_keys(token: u32) {
    var normalizer = vec2(0.0);
    #if RANKS_BY_SCORES and IS_SOFTMAX
    if in_first_team() {
        let found = softmax_normalizer(token);
        if me.lane == 0u { shared_normalizer = found; }
    }
    workgroupBarrier();
    normalizer = shared_normalizer;
    #endif
    for (var expert = me.index; expert < KEYS; expert += THREADS) {
        let known = min(expert, params.experts - 1u);
        var value: f32;
        if RANKS_BY_SCORES { value = score(token, known, normalizer); } else { value = logit(token, known); }
        #if HAS_SELECTION_BIAS
        value += load_selection_bias(selection_bias_row(0u) + known);
        #endif
        keys[expert] = select(0u, key_of(value), expert == known);
    }
    workgroupBarrier();
    #if HAS_GROUP_LIMIT
    for (var group = me.index; group < GROUPS; group += THREADS) {
        var best = vec2(0u);
        for (var member = 0u; member < GROUP_SIZE; member++) {
            // Each group starts elsewhere, and so in another bank.
            let key = keys[group * GROUP_SIZE + (member + group) % GROUP_SIZE];
            best = vec2(max(best.x, key), max(best.y, min(best.x, key)));
        }
        group_keys[group] = key_of(score_of(best.x) + score_of(best.y));
    }
    workgroupBarrier();
    for (var expert = me.index; expert < params.experts; expert += THREADS) {
        let group = expert / GROUP_SIZE;
        var better = 0u;
        for (var other = 0u; other < GROUPS; other++) { better += u32(group_keys[other] > group_keys[group] - u32(other < group)); }
        if better >= KEPT_GROUPS { keys[expert] = 0u; }
    }
    workgroupBarrier();
    #endif
}

// Puts the `count` best experts in `chosen`, if this kernel ranks them. Every thread must call it.
fn choose(token: u32, count: u32) {
    #if RANKS and SUBGROUP_MIN
    fill_keys(token);
    // Each round takes the best key that is left, and of its holders the lowest.
    for (var slot = 0u; slot < count && in_first_team(); slot++) {
        var best = vec2(0u);
        for (var first = 4u * me.lane; first < params.experts; first += 4u * me.team_size) {
            @unroll for (var i = 0u; i < 4u; i++) { best = select(best, vec2(keys[first + i], first + i), keys[first + i] > best.x); }
        }
        let key = team_max(best.x);
        let expert = ~team_max(select(0u, ~best.y, best.x == key));
        if best.x == key && best.y == expert {
            keys[expert] = 0u;
            chosen[slot] = expert;
        }
    }
    #elif RANKS
    fill_keys(token);
    // An expert's rank is the number of those that beat it.
    for (var expert = me.index; expert < params.experts; expert += THREADS) {
        var better = vec4(0u);
        for (var first = 0u; first < params.experts; first += 4u) {
            better += beating(vec4(keys[first], keys[first + 1u], keys[first + 2u], keys[first + 3u]), first, keys[expert], expert);
        }
        let rank = better.x + better.y + better.z + better.w;
        if rank < count && keys[expert] != 0u { chosen[rank] = expert; }
    }
    #endif
    if RANKS { workgroupBarrier(); }
}

fn chosen_expert(token: u32, slot: u32) -> u32 {
    if RANKS { return chosen[slot]; }
    return u32(clamp(load_indices(indices_row(token) + slot), 0, i32(params.experts) - 1));
}

fn store_choices(token: u32, row: u32) {
    let normalizer = softmax_normalizer(token);
    var factor = params.scale;
    if params.renormalize != 0u {
        var sum = 0.0;
        for (var slot = me.lane; slot < params.k; slot += me.team_size) { sum += score(token, chosen_expert(token, slot), normalizer); }
        factor /= team_sum(sum) + 1e-20;
    }
    for (var slot = me.lane; slot < params.k; slot += me.team_size) {
        store_choice_weights(row + slot, score(token, chosen_expert(token, slot), normalizer) * factor);
        #if RANKS
        store_indices(indices_row(token) + slot, i32(chosen_expert(token, slot)));
        #endif
    }
}
#endif
