// The last step of the stable sort: order[row] = the pair at that row, by group and then by token.
// A thread owns one pair.

#include "routing/pairs.wgsl"

{{ input("counts", "u32") }}
{{ input("ranks", "u32") }}
{{ input("spans") }}
{{ output("order", "u32") }}

@compute @workgroup_size(BLOCK)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let pair = group_index(id) * BLOCK + thread;
    if pair >= params.pairs { return; }
    let group = group_of(pair);
    let before = load_counts(counts_row(group_index(id)) + group) + load_ranks(pair);
    store_order(load_spans(spans_row(group)).x + before, pair);
}
