struct Thread { index: u32, subgroup: u32, lane: u32 }
var<private> thread: Thread;

// Subgroups that each have a tile of attention, or a split of one, would part ways between barriers. So they run one after
// another. Those with splits run twice, since only then have all left what they merge.
#set splits = SUBGROUP_SPLITS | default(1)
#set in_sequence = WORKGROUP_TILES | default(1) * splits
const IN_SEQUENCE = {{ in_sequence }}u;
const REAL_THREADS = THREADS / IN_SEQUENCE;

@compute @workgroup_size(REAL_THREADS)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) index: u32) {
    if workgroup_index(id) >= workgroup_count() { return; }
    #if in_sequence > 1
    for (var turn = 0u; turn < {{ 2 if splits > 1 else 1 }}u * IN_SEQUENCE; turn++) {
        let subgroup = turn % IN_SEQUENCE;
        thread = Thread(32u * subgroup + index, subgroup, index);
        compute_tile(id);
    }
    #else
    thread = Thread(index, index / 32u, index % 32u);
    compute_tile(id);
    #endif
}
