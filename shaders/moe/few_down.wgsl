// For a few tokens: y[token] = the sum over its experts of weight * (w_down[expert] . hidden + down_bias[expert]),
// and of the shared expert's result and a residual. y is [tokens, d], w_down [experts, d, width], and the shared expert's
// [d, shared_width]. A workgroup owns TILE_ROWS columns of one token's y.
//
// Each expert's sum is cut into EXPERT_SPLITS splits (split-K), and the shared expert's follow to make SPLITS in all.
// TEAMS_PER_ROW teams share them out. Where the weights need several dispatches, `carried` passes the sums on.

struct Params {
    tokens: u32, d: u32, experts: u32, group_rows: u32, width: u32, shared_width: u32, split_cols: u32,
    // This dispatch binds the weights of these experts.
    first_group: u32, end_group: u32,
}
@group(0) @binding(0) var<uniform> params: Params;
{{ input("hidden", "vec4<f32>") }}
{{ input("indices", "i32") }}
{{ input("choice_weights", "f32") }}
{{ input("down_bias", "f32") if HAS_BIASES }}
{{ output("carried", "f32") }}
{{ input("residual", "f32") if ADDS_RESIDUAL }}
{{ output("y", "vec4<f32>" if ADDS_RESIDUAL else "vec4<u32>") }}

#include "lib/matvec.wgsl"
#include "moe/hidden_layout.wgsl"

const_assert TILE_ROWS % 8u == 0u;
var<workgroup> totals: array<f32, TILE_ROWS>;

fn vector_values(range: RowRange, col: u32, end: u32, by_sub_blocks: bool) -> Values {
    let low = load_hidden(range.vector_at + hidden_vec4(col, range.cols, by_sub_blocks));
    var values = Values(low, load_hidden(range.vector_at + hidden_vec4(col + 4u, range.cols, by_sub_blocks)));
    if end - col < 8u { values = keep_first(values, end - col); }
    return values;
}

fn split_range(token: u32, slot: u32, split: u32, first_row: u32, cols: u32) -> RowRange {
    let start = split * params.split_cols;
    let vector_at = hidden_row(token) + hidden_start(slot, params.width) / 4u;
    return RowRange(params.first_group, first_row, params.d, cols, start, min(start + params.split_cols, cols), vector_at);
}

fn add_weighted(before: RowSums, sums: RowSums, weight: f32) -> RowSums {
    var after: RowSums;
    @unroll for (var row = 0u; row < ROWS; row++) { after[row] = fma(sums[row], weight, before[row]); }
    return after;
}

fn add_split(before: RowSums, token: u32, split: u32, first_row: u32, lane: u32) -> RowSums {
    #if HAS_SHARED
    if split >= CHOICES * EXPERT_SPLITS {
        if params.first_group > 0u { return before; }
        let sums = shared_sums(split_range(token, CHOICES, split - CHOICES * EXPERT_SPLITS, first_row, params.shared_width), lane);
        var weight = 1.0;
        if GATES_SHARED { weight = load_choice_weights(choice_weights_row(token) + CHOICES); }
        return add_weighted(before, sums, weight);
    }
    #endif
    let slot = split / EXPERT_SPLITS;
    var range = split_range(token, slot, split % EXPERT_SPLITS, first_row, params.width);
    // A negative index wraps past the experts of every dispatch.
    range.group = bitcast<u32>(min(load_indices(indices_row(token) + slot), i32(params.experts) - 1));
    let weight = load_choice_weights(choice_weights_row(token) + slot);
    if range.group < params.first_group || range.group >= params.end_group { return before; }
    var sums = routed_sums(range, lane);
    #if HAS_BIASES
    if lane == 0u && range.start == 0u {
        let bias = down_bias_row(range.group);
        @unroll for (var row = 0u; row < ROWS; row++) { sums[row] += load_down_bias(bias + min(first_row + row, params.d - 1u)); }
    }
    #endif
    return add_weighted(before, sums, weight);
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    if workgroup_index(id) >= workgroup_count() { return; }
    // Tokens run side by side, so that two which chose one expert share it in the cache.
    let token = workgroup_index(id) % params.tokens;
    let first_row = workgroup_index(id) / params.tokens * TILE_ROWS;
    let first_split = thread / (TEAM_SIZE * TEAMS);
    let team = thread / TEAM_SIZE % TEAMS;
    #if ADDS_RESIDUAL
    let added = load_residual(residual_row(token) + min(first_row + thread % TILE_ROWS, params.d - 1u));
    #endif
    var sums = RowSums();
    for (var split = first_split; split < SPLITS; split += TEAMS_PER_ROW) {
        sums = add_split(sums, token, split, first_row + team * ROWS, thread % TEAM_SIZE);
    }
    share_sums(sums, team, first_split * TEAM_SIZE + thread % TEAM_SIZE);

    if thread < TILE_ROWS && first_row + thread < params.d {
        let at = carried_row(token) + first_row + thread;
        var total = row_total(0u, thread);
        if params.first_group > 0u { total += load_carried(at); }
        if params.end_group < params.experts { store_carried(at, total); }
        totals[thread] = total{{ " + added" if ADDS_RESIDUAL }};
    }
    workgroupBarrier();
    let at = 8u * thread;
    if at < TILE_ROWS && first_row + at < params.d {
        var total: Values;
        @unroll for (var i = 0u; i < 8u; i++) { total[i / 4u][i % 4u] = totals[at + i]; }
        write_y(y_row(token), first_row + at, params.d, total);
    }
}
