// For a few tokens: hidden = activate(x . w_gate[expert, n], x . w_up[expert, n]), reading only the chosen experts.
// A workgroup owns TEAMS * ROWS neurons of one pair, or of the shared expert for one token. Those come last.

#include "swiglu/activation.wgsl"
#include "moe/hidden_layout.wgsl"

struct Params {
    tokens: u32,
    k: u32,
    d: u32,
    experts: u32,
    // An expert's neurons, and the shared one's.
    group_rows: u32,
    shared_rows: u32,
    // This dispatch binds the weights of these experts.
    first_group: u32,
    end_group: u32,
    routed_workgroups: u32,
}
@group(0) @binding(0) var<uniform> params: Params;
{{ input("x") }}
{{ input("indices", "i32") }}
#for matrix in weights
{{ input(matrix.name) }}
#endfor
#if has_biases
{{ input("gate_bias", "f32") }}
{{ input("up_bias", "f32") }}
#endif
{{ output("hidden", "f32") }}

#for product in products
fn {{ product.name }}_vector(walk: Walk, col: u32, end: u32) -> Values { return read_x(walk.vector_at, col, end); }
#endfor

#include "moe/row_sums.wgsl"
#include "moe/shares.wgsl"

@compute @workgroup_size(LANES * TEAMS)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    if group_index(id) >= group_count() { return; }
    let is_shared = {{ "group_index(id) >= params.routed_workgroups" if products | length > 1 else "false" }};
    let index = group_index(id) - select(0u, params.routed_workgroups, is_shared);
    let slots = select(params.k, 1u, is_shared);
    // Pairs run side by side, so that two tokens which chose one expert share it in the cache.
    let pair = index % (params.tokens * slots);
    let first_row = index / (params.tokens * slots) * TEAMS * ROWS;
    let token = pair / slots;
    let slot = select(pair % slots, params.k, is_shared);
    let rows = select(params.group_rows, params.shared_rows, is_shared);

    var walk = Walk(params.first_group, first_row + thread / LANES * ROWS, rows, params.d, 0u, params.d, x_row(token));
    var sums: RowSums;
    if is_shared {
        #if products | length > 1
        sums = shared_sums(walk, thread % LANES);
        #endif
    } else {
        // A negative index wraps past every window.
        walk.group = bitcast<u32>(min(load_indices(indices_row(token) + slot), i32(params.experts) - 1));
        if walk.group < params.first_group || walk.group >= params.end_group { return; }
        sums = routed_sums(walk, thread % LANES);
    }
    put_shares(sums, thread / LANES, thread % LANES);

    let neuron = first_row + thread;
    if thread >= TEAMS * ROWS || neuron >= rows { return; }
    var both = vec2(row_total(0u, thread), row_total(1u, thread));
    #if has_biases
    if !is_shared { both += vec2(load_gate_bias(gate_bias_row(walk.group) + neuron), load_up_bias(up_bias_row(walk.group) + neuron)); }
    #endif
    let quad = hidden_quad(neuron, rows, select({{ by_runs[0] | lower }}, {{ by_runs[1] | lower }}, is_shared));
    store_hidden(hidden_row(token) + hidden_start(slot, params.group_rows) + 4u * quad + neuron % 4u, activate(both.xxxx, both.yyyy).x);
}
