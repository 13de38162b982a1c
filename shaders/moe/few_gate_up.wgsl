// For a few tokens: hidden = activate(x . w_gate[expert, n], x . w_up[expert, n]), reading only the chosen experts.
// A workgroup owns TEAMS * ROWS neurons of one pair, or of the shared expert for one token. Those come last.
//
// With `params.routes`, which saves a dispatch, each workgroup finds its own expert from the logits. A workgroup
// for each token, before all others, then stores the routing.

#include "swiglu/activation.wgsl"
#include "moe/hidden_layout.wgsl"

struct Params {
    tokens: u32,
    d: u32,
    experts: u32,
    // An expert's neurons, and the shared one's.
    group_rows: u32,
    shared_rows: u32,
    // This dispatch binds the weights of these experts.
    first_group: u32,
    end_group: u32,
    routed_workgroups: u32,
    #if router
    routes: u32,
    k: u32,
    renormalize: u32,
    scale: f32,
    #endif
}
@group(0) @binding(0) var<uniform> params: Params;

// Dividing by a constant is much the shorter.
const CHOICES = {{ choices }}u;

{{ input("x") }}
{{ (output if router else input)("indices", "i32") }}
#if has_biases
{{ input("gate_bias", "f32") }}
{{ input("up_bias", "f32") }}
#endif
{{ output("hidden", "f32") }}

#for product in products
fn {{ product.name }}_vector(range: RowRange, col: u32, end: u32) -> Values { return read_x(range.vector_at, col, end); }
#endfor

#set is_brief = false
#include "moe/row_sums.wgsl"
#include "moe/shares.wgsl"
#if router

const ROUTING_THREADS = LANES * TEAMS;

#include "moe/routing.wgsl"
#endif

@compute @workgroup_size(LANES * TEAMS)
fn main(
    @builtin(workgroup_id) id: vec3<u32>,
    @builtin(local_invocation_index) thread: u32,
    #if SUBGROUP_MIN and router
    @builtin(subgroup_id) subgroup: u32,
    @builtin(subgroup_invocation_id) lane: u32,
    @builtin(subgroup_size) lanes: u32,
    #endif
) {
    if group_index(id) >= group_count() { return; }
    let routers = {{ "params.routes * params.tokens" if router else "0u" }};
    let is_router = group_index(id) < routers;
    let number = group_index(id) - select(routers, 0u, is_router);
    let is_shared = {{ "!is_router && number >= params.routed_workgroups" if products | length > 1 else "false" }};
    let index = number - select(0u, params.routed_workgroups, is_shared);
    let is_pair = !(is_shared || is_router);
    let items = params.tokens * select(1u, CHOICES, is_pair);
    // Pairs run side by side, so that two tokens which chose one expert share it in the cache.
    let pair = index % items;
    let first_row = index / items * TEAMS * ROWS;
    let token = select(pair, pair / CHOICES, is_pair);
    let slot = select(CHOICES, pair % CHOICES, is_pair);
    let rows = select(params.group_rows, params.shared_rows, is_shared);

    var range = RowRange(params.first_group, first_row + thread / LANES * ROWS, rows, params.d, 0u, params.d, x_row(token));
    var sums: RowSums;
    if is_shared {
        #if products | length > 1
        sums = shared_sums(range, thread % LANES);
        #endif
    } else {
        // Apart from `range`, all of which a browser's compiler takes as non-uniform.
        var group = params.first_group;
        // A negative index wraps past every window.
        if routers == 0u { group = bitcast<u32>(min(load_indices(indices_row(token) + slot), i32(params.experts) - 1)); }
        #if router
        if routers > 0u {
            let me = routing_thread(thread, subgroup, lane, lanes);
            choose(token, me, select(slot + 1u, CHOICES, is_router));
            if is_router {
                if leads(me) { store_routing(token, me); }
                return;
            }
            group = workgroupUniformLoad(&chosen[slot]);
        }
        #endif
        if group < params.first_group || group >= params.end_group { return; }
        range.group = group;
        sums = routed_sums(range, thread % LANES);
    }
    put_shares(sums, thread / LANES, thread % LANES);

    let neuron = first_row + thread;
    if thread >= TEAMS * ROWS || neuron >= rows { return; }
    var both = vec2(row_total(0u, thread), row_total(1u, thread));
    #if has_biases
    if !is_shared { both += vec2(load_gate_bias(gate_bias_row(range.group) + neuron), load_up_bias(up_bias_row(range.group) + neuron)); }
    #endif
    let quad = hidden_quad(neuron, rows, select({{ by_runs[0] | lower }}, {{ by_runs[1] | lower }}, is_shared));
    store_hidden(hidden_row(token) + hidden_start(slot, params.group_rows) + 4u * quad + neuron % 4u, activate(both.xxxx, both.yyyy).x);
}
