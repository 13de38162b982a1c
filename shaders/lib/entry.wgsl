// The entry point of a product or an attention kernel. The kernel supplies `fn compute_tile(workgroup: vec3<u32>)`.

// `subgroup` and `lane` are zero in a kernel without matrix units.
struct Thread { index: u32, subgroup: u32, lane: u32 }
var<private> thread: Thread;

// The builtins stay apart: in one struct, a browser's compiler would take them all as non-uniform.
@compute @workgroup_size(THREADS)
fn main(
    @builtin(workgroup_id) id: vec3<u32>,
    @builtin(local_invocation_index) index: u32,
    #if USES_MATRICES
    @builtin(subgroup_id) subgroup: u32,
    @builtin(subgroup_invocation_id) lane: u32,
    #endif
) {
    #if FIXED is undefined
    if workgroup_index(id) >= workgroup_count() { return; }
    #endif
    #if USES_MATRICES
    thread = Thread(index, subgroup, lane);
    #else
    thread = Thread(index, 0u, 0u);
    #endif
    compute_tile(id);
}
