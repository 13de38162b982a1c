// destination = source, bit for bit. Both are [rows, chunks], each with its own pitch. A thread owns one chunk.

struct Params { chunks: u32 }
@group(0) @binding(0) var<uniform> params: Params;
{{ input("source") }}
{{ output("destination") }}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let index = workgroup_index(group) * THREADS + thread;
    let row = index / params.chunks;
    let chunk = index % params.chunks;
    if row < source_rows() { store_destination(destination_row(row) + chunk, load_source(source_row(row) + chunk)); }
}
