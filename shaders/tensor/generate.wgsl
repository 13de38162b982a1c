// filled[row, col] = a normal value that depends on the seed, the row and the column alone.
// A thread owns one chunk.

#include "lib/random.wgsl"

struct Params { first_row: u32, rows: u32, chunks: u32, seed: u32, unit: f32, origin: i32 }
@group(0) @binding(0) var<uniform> params: Params;
{{ output("filled") }}

@compute @workgroup_size(256)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let index = workgroup_index(group) * 256u + thread;
    let row = index / params.chunks;
    if row >= params.rows { return; }
    let chunk = index % params.chunks;
    var values: Values;
    @unroll for (var i = 0u; i < PER_CHUNK; i++) {
        let col = chunk * PER_CHUNK + i;
        values[i / 4u][i % 4u] = random_normal(params.seed, params.first_row + row, col, params.unit, params.origin);
    }
    store_filled(filled_row(row) + chunk, pack(values));
}
