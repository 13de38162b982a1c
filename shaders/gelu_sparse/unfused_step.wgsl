// One element-wise step of the unfused gate. A thread owns one chunk of `result`.
//
//   cutoff    result [rows, 1] = R(R(μ) + R(R(σ)·m)), from `before`, f32 [rows, 2]
//   subtract  result [rows, d] = R(g − cutoff), from x [rows, 2d] and `before` [rows, 1]
//   relu      result [rows, d] = max(before, 0)
//   gelu      result [rows, d] = R(gelu(before))
//   multiply  result [rows, d] = R(before·u)

struct Params { width: u32, chunks: u32, multiplier: f32 }
@group(0) @binding(0) var<uniform> params: Params;
fn width() -> u32 { return params.width; }

#if step in ["subtract", "multiply"]
#include "gelu_sparse/row.wgsl"
#endif
#include "gelu_sparse/formula.wgsl"
{{ input("before") }}
{{ output("result") }}

// max() would drop a NaN.
fn relu(values: vec4<f32>) -> vec4<f32> {
    let nan = (bitcast<vec4<u32>>(values) & vec4(0x7fffffffu)) > vec4(0x7f800000u);
    return bitcast<vec4<f32>>(bitcast<vec4<u32>>(max(values, vec4(0.0))) | select(vec4(0u), vec4(0x7fc00000u), nan));
}

@compute @workgroup_size({{ threads }})
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let position = group_index(group) * {{ threads }}u + thread;
    let row = position / params.chunks;
    if row >= result_rows() { return; }
    let index = position % params.chunks;

    #if step == "cutoff"
    let statistics = bitcast<vec2<f32>>(load_before(before_row(row)).xy);
    let values = Values(vec4(cutoff_from(statistics, params.multiplier)), vec4(0.0));
    #elif step == "subtract"
    let cutoff = before_element(before_row(row), 0u);
    let gate = unpack(load_x(x_row(row) + index));
    let values = Values(gate[0] - cutoff, gate[1] - cutoff);
    #else
    let given = unpack(load_before(before_row(row) + index));
    #if step == "multiply"
    let up = unpack(up_chunk(x_row(row), index));
    let values = Values(given[0] * up[0], given[1] * up[1]);
    #else
    let values = Values({{ step }}(given[0]), {{ step }}(given[1]));
    #endif
    #endif
    store_result(result_row(row) + index, pack(values));
}
