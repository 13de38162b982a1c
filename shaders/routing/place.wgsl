// The last step of the stable sort: order[row] = the pair at that row, by group and then by token, and each
// pair's rank becomes its row. A thread owns one pair.

#include "routing/pairs.wgsl"

{{ input("counts", "u32") }}
{{ output("ranks", "u32") }}
{{ input("spans") }}
{{ output("order", "u32") }}

@compute @workgroup_size(BLOCK)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let pair = workgroup_index(id) * BLOCK + thread;
    if pair >= params.pairs { return; }
    let group = group_of(pair);
    if group == ABSENT {
        store_ranks(pair, ABSENT);
        return;
    }
    let row = load_spans(spans_row(group)).x + load_counts(counts_row(workgroup_index(id)) + group) + load_ranks(pair);
    store_order(row, pair);
    store_ranks(pair, row);
}
