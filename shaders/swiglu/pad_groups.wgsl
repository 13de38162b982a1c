// Copies w_down [D, F] so that each group's columns start on a chunk's edge, which the products need.
// A thread owns eight neighbours in a row of the copy.

struct Params { d: u32, groups: u32, width: u32, padded_width: u32 }
@group(0) @binding(0) var<uniform> params: Params;
{{ input("w_down") }}
{{ output("padded") }}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let cols = params.groups * params.padded_width;
    let index = workgroup_index(id) * THREADS + thread;
    let row = index / (cols / 8u);
    let col = index % (cols / 8u) * 8u;
    if row >= params.d { return; }
    let first = col / params.padded_width * params.width;
    var values = Values();
    @unroll for (var i = 0u; i < 8u; i++) {
        let neuron = col % params.padded_width + i;
        if neuron < params.width { values[i / 4u][i % 4u] = w_down_element(w_down_row(row), first + neuron); }
    }
    write_padded(padded_row(row), col, cols, values);
}
