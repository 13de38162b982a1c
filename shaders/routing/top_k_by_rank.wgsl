// indices[token] = the k best groups, best first; a tie goes to the lower group. For any k, and few tokens.
// A thread owns one group of one token, and counts the groups that beat it.

#include "routing/key.wgsl"
#include "routing/keys.wgsl"

var<workgroup> rivals: array<vec4<u32>, THREADS>;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    if workgroup_index(id) >= workgroup_count() { return; }
    let blocks = div_ceil(params.groups, THREADS);
    let token = workgroup_index(id) / blocks;
    let group = workgroup_index(id) % blocks * THREADS + thread;
    let clamped = min(group, params.groups - 1u);
    let key = four_keys(token, clamped / 4u * 4u)[clamped % 4u];

    var better = vec4(0u);
    for (var first = 0u; first < params.groups; first += 4u * THREADS) {
        // The last round's keys have been read.
        workgroupBarrier();
        if first + 4u * thread < params.groups { rivals[thread] = four_keys(token, first + 4u * thread); }
        workgroupBarrier();
        for (var i = 0u; i < min(THREADS, div_ceil(params.groups - first, 4u)); i++) {
            better += beating(rivals[i], first + 4u * i, key, group);
        }
    }
    let rank = better.x + better.y + better.z + better.w;
    if group < params.groups && rank < params.k { store_indices(indices_row(token) + rank, i32(group)); }
}
