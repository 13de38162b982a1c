// Sets every 32 bits of `filled` to one word. A thread owns one chunk.

struct Params { rows: u32, chunks: u32, word: u32 }
@group(0) @binding(0) var<uniform> params: Params;
{{ output("filled") }}

@compute @workgroup_size(256)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let index = workgroup_index(group) * 256u + thread;
    let row = index / params.chunks;
    if row < params.rows { store_filled(filled_row(row) + index % params.chunks, vec4(params.word)); }
}
