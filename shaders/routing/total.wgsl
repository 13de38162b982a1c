// The second step of the stable sort. Each count becomes the total of the blocks before it, sizes[group]
// the total of all, and tally[group] that plus what earlier microbatches gave. counts is [blocks, groups].
// A workgroup owns one group.

#include "lib/scan.wgsl"

struct Params { blocks: u32, continues: u32 }
@group(0) @binding(0) var<uniform> params: Params;
{{ output("counts", "u32") }}
{{ output("sizes", "u32") }}
{{ output("tally", "u32") }}

const PER_THREAD = 8u;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let group = workgroup_index(id);
    if group >= workgroup_count() { return; }
    var total = 0u;
    for (var first = 0u; first < params.blocks; first += THREADS * PER_THREAD) {
        let block = first + thread * PER_THREAD;
        var own = array<u32, PER_THREAD>();
        var sum = 0u;
        @unroll for (var i = 0u; i < PER_THREAD; i++) {
            if block + i < params.blocks { own[i] = load_counts(counts_row(block + i) + group); }
        }
        @unroll for (var i = 0u; i < PER_THREAD; i++) { sum += own[i]; }
        scan(thread, sum);
        var before = total + total_before(thread);
        @unroll for (var i = 0u; i < PER_THREAD; i++) {
            if block + i < params.blocks { store_counts(counts_row(block + i) + group, before); }
            before += own[i];
        }
        total += total_through(THREADS - 1u);
    }
    if thread == 0u {
        store_sizes(group, total);
        if params.continues != 0u { total += load_tally(tally_row(0u) + group); }
        store_tally(tally_row(0u) + group, total);
    }
}
