struct Thread { index: u32, subgroup: u32, lane: u32 }
var<private> thread: Thread;

// Subgroups that each have a tile of attention would part ways between barriers, so they run one after another.
const IN_SEQUENCE = {{ WORKGROUP_TILES | default(1) }}u;
const REAL_THREADS = THREADS / IN_SEQUENCE;

@compute @workgroup_size(REAL_THREADS)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) index: u32) {
    if workgroup_index(id) >= workgroup_count() { return; }
    #if WORKGROUP_TILES | default(1) > 1
    for (var subgroup = 0u; subgroup < IN_SEQUENCE; subgroup++) {
        thread = Thread(32u * subgroup + index, subgroup, index);
        compute_tile(id);
    }
    #else
    thread = Thread(index, index / 32u, index % 32u);
    compute_tile(id);
    #endif
}
