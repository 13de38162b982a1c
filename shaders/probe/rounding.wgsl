// narrow[i] = wide[i], rounded to the element type. A thread owns eight elements.

struct Params { count: u32 }
@group(0) @binding(0) var<uniform> params: Params;
{{ input("wide", "vec4<f32>") }}
{{ output("narrow") }}

@compute @workgroup_size(64)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let col = (workgroup_index(group) * 64u + thread) * 8u;
    if col < params.count {
        write_narrow(narrow_row(0u), col, params.count, read_wide(wide_row(0u), col, params.count));
    }
}
