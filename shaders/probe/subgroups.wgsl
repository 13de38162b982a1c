// What each thread sees of its subgroup. Threads are numbered by subgroup, as in lib/team.wgsl.

{{ output("seen", "vec4<f32>") }}

@compute @workgroup_size(THREADS)
fn main(
    @builtin(subgroup_id) subgroup: u32, @builtin(num_subgroups) subgroups: u32,
    @builtin(subgroup_size) size: u32, @builtin(subgroup_invocation_id) lane: u32,
) {
    let index = min(subgroup * size + lane, THREADS - 1u);
    store_seen(seen_row(index), vec4<f32>(vec4(size, subgroups, subgroupAdd(1u), subgroupShuffleXor(index, 1u))));
}
