// copy = source: the device's copy bandwidth. Both are whole rows without gaps; a thread owns one chunk.

{{ input("source") }}
{{ output("copy") }}

@compute @workgroup_size(256)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let index = workgroup_index(group) * 256u + thread;
    if index < copy_row(copy_rows()) { store_copy(index, load_source(index)); }
}
