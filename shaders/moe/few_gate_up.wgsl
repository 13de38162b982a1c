// For a few tokens: hidden = activate(x . w_gate[expert, n], x . w_up[expert, n]), reading only the chosen experts.
// x is [tokens, d], the weights [experts, group_rows, d], and the shared expert's [shared_rows, d].
// A workgroup owns TILE_ROWS neurons of one (token, expert) pair, or of the shared expert for one token. Those come last.
//
// With `params.routes`, which saves a dispatch, each workgroup finds its own expert from the logits. A workgroup
// for each token, before all others, then stores the routing.

struct Params {
    tokens: u32, d: u32, experts: u32,
    // An expert's neurons, and the shared one's.
    group_rows: u32, shared_rows: u32,
    // This dispatch binds the weights of these experts.
    first_group: u32, end_group: u32,
    routed_workgroups: u32,
    routes: u32,
    #if CAN_ROUTE
    k: u32, renormalize: u32, scale: f32,
    #endif
}
@group(0) @binding(0) var<uniform> params: Params;
{{ input("x") }}
{{ input("gate_bias", "f32") if HAS_BIASES }}
{{ input("up_bias", "f32") if HAS_BIASES }}
{{ output("hidden", "f32") }}

#include "lib/matvec.wgsl"
#include "moe/hidden_layout.wgsl"
#include "swiglu/activation.wgsl"
#if CAN_ROUTE
#include "lib/first_team.wgsl"
#include "moe/routing.wgsl"
#else
{{ input("indices", "i32") }}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) { compute(workgroup_index(id), thread); }
#endif

fn vector_values(range: RowRange, col: u32, end: u32, by_sub_blocks: bool) -> Values { return read_x(range.vector_at, col, end); }

fn compute(index: u32, thread: u32) {
    if index >= workgroup_count() { return; }
    let routers = select(0u, params.routes * params.tokens, CAN_ROUTE);
    let is_router = index < routers;
    let number = index - select(routers, 0u, is_router);
    let is_shared = HAS_SHARED && !is_router && number >= params.routed_workgroups;
    let tile = number - select(0u, params.routed_workgroups, is_shared);
    let is_pair = !(is_shared || is_router);
    let items = params.tokens * select(1u, CHOICES, is_pair);
    // Pairs run side by side, so that two tokens which chose one expert share it in the cache.
    let pair = tile % items;
    let first_row = tile / items * TILE_ROWS;
    let token = select(pair, pair / CHOICES, is_pair);
    let slot = select(CHOICES, pair % CHOICES, is_pair);
    let rows = select(params.group_rows, params.shared_rows, is_shared);

    var range = RowRange(params.first_group, first_row + thread / TEAM_SIZE * ROWS, rows, params.d, 0u, params.d, x_row(token));
    var sums: RowSums;
    if is_shared {
        #if HAS_SHARED
        sums = shared_sums(range, thread % TEAM_SIZE);
        #endif
    } else {
        // Apart from `range`, all of which a browser's compiler takes as non-uniform.
        var group = params.first_group;
        // A negative index wraps past the experts of every dispatch.
        if routers == 0u { group = bitcast<u32>(min(load_indices(indices_row(token) + slot), i32(params.experts) - 1)); }
        #if CAN_ROUTE
        if routers > 0u {
            choose(token, select(slot + 1u, CHOICES, is_router));
            if is_router {
                if in_first_team() { store_routing(token); }
                return;
            }
            group = workgroupUniformLoad(&chosen[slot]);
        }
        #if IN_BROWSER
        else {
            // `indices` is writable here, so to a browser's compiler what it holds is not uniform.
            if thread == 0u { chosen[slot] = group; }
            group = workgroupUniformLoad(&chosen[slot]);
        }
        #endif
        #endif
        if group < params.first_group || group >= params.end_group { return; }
        range.group = group;
        sums = routed_sums(range, thread % TEAM_SIZE);
    }
    share_sums(sums, thread / TEAM_SIZE, thread % TEAM_SIZE);

    let neuron = first_row + thread;
    if thread >= TILE_ROWS || neuron >= rows { return; }
    var both = vec2(row_total(0u, thread), row_total(1u, thread));
    #if HAS_BIASES
    if !is_shared { both += vec2(load_gate_bias(gate_bias_row(range.group) + neuron), load_up_bias(up_bias_row(range.group) + neuron)); }
    #endif
    let at = 4u * hidden_vec4(neuron, rows, select(IS_DOWN_PACKED, IS_SHARED_DOWN_PACKED, is_shared));
    store_hidden(hidden_row(token) + hidden_start(slot, params.group_rows) + at + neuron % 4u, activate(both.xxxx, both.yyyy).x);
}
