// The entry point of a kernel whose work goes to teams: TEAM_SIZE neighbouring threads of the THREADS in a workgroup.
//
// The kernel supplies `fn compute(team: u32, lane: u32)`, where `team` counts over the grid. There may be more teams than
// work. They must still reach every reduction, since one may hold a barrier.
// A kernel whose teams work together sets WORKS_AS_ONE, and supplies `fn compute(workgroup: u32, team: u32, lane: u32)`.

const_assert THREADS % TEAM_SIZE == 0u;
#set has_shuffles = TEAM_SIZE > 1 and SUBGROUP_MIN > 1

// Numbered by subgroup where lanes are shuffled, so that neighbours share one whatever its size.
var<private> thread_index: u32;

@compute @workgroup_size(THREADS)
fn main(
    @builtin(workgroup_id) id: vec3<u32>,
    #if has_shuffles
    @builtin(subgroup_id) subgroup: u32,
    @builtin(subgroup_size) subgroup_size: u32,
    @builtin(subgroup_invocation_id) lane: u32,
    #else
    @builtin(local_invocation_index) index: u32,
    #endif
) {
    #if has_shuffles
    let index = subgroup * subgroup_size + lane;
    #endif
    thread_index = index;
    #if WORKS_AS_ONE is defined
    compute(workgroup_index(id), index / TEAM_SIZE, index % TEAM_SIZE);
    #elif TEAM_SIZE == THREADS
    // A browser's compiler sees that this team is uniform, so a kernel may return before a barrier.
    compute(workgroup_index(id), index);
    #else
    compute(workgroup_index(id) * (THREADS / TEAM_SIZE) + index / TEAM_SIZE, index % TEAM_SIZE);
    #endif
}

#include "lib/reduce.wgsl"
