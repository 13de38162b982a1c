// The first step of the stable sort. counts[block, group] = the block's pairs that chose the group, and
// ranks[pair] = the earlier pairs of its block that chose the same one. A workgroup owns one block.

#include "routing/pairs.wgsl"

{{ output("counts", "u32") }}
{{ output("ranks", "u32") }}

// The threads that chose each of WINDOW groups, as bits. More groups take several rounds.
const WINDOW = 256u;
const WORDS = BLOCK / 32u;
var<workgroup> choosers: array<atomic<u32>, WORDS * WINDOW>;

@compute @workgroup_size(BLOCK)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let block = group_index(id);
    if block >= group_count() { return; }
    let pair = block * BLOCK + thread;
    var group = ABSENT;
    if pair < params.pairs { group = group_of(pair); }
    let bit = 1u << (thread % 32u);

    for (var first = 0u; first < params.groups; first += WINDOW) {
        // The last round's bits have been read.
        workgroupBarrier();
        #for word in range(8)
        atomicStore(&choosers[{{ word }}u * WINDOW + thread], 0u);
        #endfor
        workgroupBarrier();
        let in_window = group >= first && group - first < WINDOW;
        if in_window { atomicOr(&choosers[thread / 32u * WINDOW + group - first], bit); }
        workgroupBarrier();

        if in_window {
            var rank = 0u;
            #for word in range(8)
            rank += countOneBits(
                atomicLoad(&choosers[{{ word }}u * WINDOW + group - first])
                    & select(select(0u, bit - 1u, thread / 32u == {{ word }}u), 0xffffffffu, thread / 32u > {{ word }}u)
            );
            #endfor
            store_ranks(pair, rank);
        }
        if first + thread < params.groups {
            var count = 0u;
            #for word in range(8)
            count += countOneBits(atomicLoad(&choosers[{{ word }}u * WINDOW + thread]));
            #endfor
            store_counts(counts_row(block) + first + thread, count);
        }
    }
}
