// counts[tile] = the σ of that tile that differ from the one before; counts is i32 [tiles − 1].
// A workgroup owns one tile. Nothing follows the last tile, so it is not counted.

#include "sigma_schedule/grid.wgsl"
{{ output("counts", "u32") }}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let tile = workgroup_index(group);
    if tile >= workgroup_count() { return; }
    let sums = scan(thread, vec2(four_from(4u * (tile * THREADS + thread)).count, 0u));
    if thread == 0u { store_counts(counts_row(0u) + tile, sums.all.x); }
}
