// For a few tokens: y[token] = the sum over its experts of weight * (w_down[expert] . hidden + down_bias[expert]),
// and of the shared expert's result. A workgroup owns TEAMS * ROWS columns of one token's y.
//
// Each expert's sum is cut into slices, which SPLIT_TEAMS crews of TEAMS teams take in turn. Where the weights need
// several dispatches, the sums pass from one to the next in `carried`.

#include "moe/hidden_layout.wgsl"

struct Params {
    tokens: u32,
    experts: u32,
    // D, which is also the rows of each expert's matrix.
    d: u32,
    group_rows: u32,
    width: u32,
    shared_width: u32,
    // This dispatch binds the weights of these experts.
    first_group: u32,
    end_group: u32,
    slice_cols: u32,
}
@group(0) @binding(0) var<uniform> params: Params;
{{ input("hidden", "vec4<f32>") }}
{{ input("indices", "i32") }}
{{ input("choice_weights", "f32") }}
#if has_biases
{{ input("down_bias", "f32") }}
#endif
{{ output("carried", "f32") }}
{{ output("y") }}
#for product in products

fn {{ product.name }}_vector(range: RowRange, col: u32, end: u32) -> Values {
    const BY_RUNS = {{ (product.part > 8) | lower }};
    var values = Values(
        load_hidden(range.vector_at + hidden_quad(col, range.cols, BY_RUNS)),
        load_hidden(range.vector_at + hidden_quad(col + 4u, range.cols, BY_RUNS)),
    );
    if end - col < 8u { values = keep_first(values, end - col); }
    return values;
}
#endfor

#set is_brief = false
#include "moe/row_sums.wgsl"
#include "moe/shares.wgsl"

const CHOICES = {{ choices }}u;
const EXPERT_SLICES = {{ slices.each_expert }}u;
// Those of the k experts, then the shared expert's.
const SLICES = {{ slices.all }}u;
const SPLIT_TEAMS = {{ split_teams }}u;
const_assert TEAMS * ROWS % 8u == 0u;
var<workgroup> totals: array<f32, TEAMS * ROWS>;

fn split_range(token: u32, slot: u32, slice: u32, first_row: u32, cols: u32) -> RowRange {
    let start = slice * params.slice_cols;
    let vector_at = hidden_row(token) + hidden_start(slot, params.width) / 4u;
    return RowRange(params.first_group, first_row, params.d, cols, start, min(start + params.slice_cols, cols), vector_at);
}

fn add_weighted(before: RowSums, sums: RowSums, weight: f32) -> RowSums {
    return RowSums({% for row in range(split.rows) %}fma(sums[{{ row }}], weight, before[{{ row }}]), {% endfor %});
}

fn add_slice(before: RowSums, token: u32, slice: u32, first_row: u32, lane: u32) -> RowSums {
    #if products | length > 1
    if slice >= CHOICES * EXPERT_SLICES {
        if params.first_group > 0u { return before; }
        let range = split_range(token, CHOICES, slice - CHOICES * EXPERT_SLICES, first_row, params.shared_width);
        return add_weighted(before, shared_sums(range, lane), {{ "load_choice_weights(choice_weights_row(token) + CHOICES)" if gates_shared else "1.0" }});
    }
    #endif
    let slot = slice / EXPERT_SLICES;
    var range = split_range(token, slot, slice % EXPERT_SLICES, first_row, params.width);
    // A negative index wraps past every window.
    range.group = bitcast<u32>(min(load_indices(indices_row(token) + slot), i32(params.experts) - 1));
    let weight = load_choice_weights(choice_weights_row(token) + slot);
    if range.group < params.first_group || range.group >= params.end_group { return before; }
    var sums = routed_sums(range, lane);
    #if has_biases
    if lane == 0u && range.start == 0u {
        #for row in range(split.rows)
        sums[{{ row }}] += load_down_bias(down_bias_row(range.group) + min(first_row + {{ row }}u, params.d - 1u));
        #endfor
    }
    #endif
    return add_weighted(before, sums, weight);
}

@compute @workgroup_size(LANES * TEAMS * SPLIT_TEAMS)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    if group_index(id) >= group_count() { return; }
    // Tokens run side by side, so that two which chose one expert share it in the cache.
    let token = group_index(id) % params.tokens;
    let first_row = group_index(id) / params.tokens * TEAMS * ROWS;
    let split_team = thread / (LANES * TEAMS);
    let team = thread / LANES % TEAMS;
    var sums = RowSums();
    for (var slice = split_team; slice < SLICES; slice += SPLIT_TEAMS) {
        sums = add_slice(sums, token, slice, first_row + team * ROWS, thread % LANES);
    }
    put_shares(sums, team, split_team * LANES + thread % LANES);

    if thread < TEAMS * ROWS && first_row + thread < params.d {
        let at = carried_row(token) + first_row + thread;
        var total = row_total(0u, thread);
        if params.first_group > 0u { total += load_carried(at); }
        if params.end_group < params.experts { store_carried(at, total); }
        totals[thread] = total;
    }
    workgroupBarrier();
    let at = 8u * thread;
    if at < TEAMS * ROWS && first_row + at < params.d {
        let total = Values({% for index in range(8) %}totals[at + {{ index }}u], {% endfor %});
        write_y(y_row(token), first_row + at, params.d, total);
    }
}
