// Copies w_down [D, F] so that each group's columns start on a chunk's edge, which the products need.
// A thread owns eight neighbours in a row of the copy.

struct Params { d: u32, groups: u32, width: u32, padded_width: u32 }
@group(0) @binding(0) var<uniform> params: Params;
{{ input("w_down") }}
{{ output("padded") }}

@compute @workgroup_size(256)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let cols = params.groups * params.padded_width;
    let index = group_index(id) * 256u + thread;
    let row = index / (cols / 8u);
    let col = index % (cols / 8u) * 8u;
    if row >= params.d { return; }
    let first = col / params.padded_width * params.width;
    var values = Values();
    #for i in range(8)
    if col % params.padded_width + {{ i }}u < params.width {
        values[{{ i // 4 }}][{{ i % 4 }}] = w_down_element(w_down_row(row), first + col % params.padded_width + {{ i }}u);
    }
    #endfor
    write_padded(padded_row(row), col, cols, values);
}
