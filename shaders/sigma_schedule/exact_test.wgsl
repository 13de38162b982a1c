// results[i] = (a·b, a + b, a / b, 1 − c·d) for operands[i] = (a, b, c, d), so that tests can hold
// exact.wgsl against the CPU. Both are f32 [count, 4]; a thread owns one row.

#include "sigma_schedule/exact.wgsl"
{{ input("operands") }}
{{ output("results") }}

@compute @workgroup_size(64)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let row = workgroup_index(group) * 64u + thread;
    if row >= results_rows() { return; }
    let v = load_operands(operands_row(row));
    store_results(results_row(row), vec4(multiply(v.x, v.y), add(v.x, v.y), divide(v.x, v.y), one_minus_product(v.z, v.w)));
}
