// The first step of the stable sort. counts[block, group] = the block's pairs that chose the group, and
// ranks[pair] = the earlier pairs of its block that chose the same one. A workgroup owns one block.

#include "routing/pairs.wgsl"

{{ output("counts", "u32") }}
{{ output("ranks", "u32") }}

// The threads that chose each of BLOCK groups, as bits. More groups take several rounds.
const_assert BLOCK % 32u == 0u;
const WORDS = BLOCK / 32u;
var<workgroup> choosers: array<atomic<u32>, WORDS * BLOCK>;

@compute @workgroup_size(BLOCK)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let block = workgroup_index(id);
    if block >= workgroup_count() { return; }
    let pair = block * BLOCK + thread;
    var group = ABSENT;
    if pair < params.pairs { group = group_of(pair); }
    let bit = 1u << (thread % 32u);

    for (var first = 0u; first < params.groups; first += BLOCK) {
        // The last round's bits have been read.
        workgroupBarrier();
        @unroll for (var word = 0u; word < WORDS; word++) { atomicStore(&choosers[word * BLOCK + thread], 0u); }
        workgroupBarrier();
        let in_round = group >= first && group - first < BLOCK;
        if in_round { atomicOr(&choosers[thread / 32u * BLOCK + group - first], bit); }
        workgroupBarrier();
        if in_round {
            var rank = 0u;
            @unroll for (var word = 0u; word < WORDS; word++) {
                let earlier = select(select(0u, bit - 1u, thread / 32u == word), 0xffffffffu, thread / 32u > word);
                rank += countOneBits(atomicLoad(&choosers[word * BLOCK + group - first]) & earlier);
            }
            store_ranks(pair, rank);
        }
        if first + thread < params.groups {
            var count = 0u;
            @unroll for (var word = 0u; word < WORDS; word++) { count += countOneBits(atomicLoad(&choosers[word * BLOCK + thread])); }
            store_counts(counts_row(block) + first + thread, count);
        }
    }
}
