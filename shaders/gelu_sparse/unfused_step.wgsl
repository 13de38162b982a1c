// One element-wise STEP of the unfused gate, from x [rows, 2d] and the step `before`. A thread owns one chunk of `result`.

struct Params { width: u32, chunks: u32, multiplier: f32 }
@group(0) @binding(0) var<uniform> params: Params;
fn width() -> u32 { return params.width; }
{{ input("x") }}
{{ input("before") }}
{{ output("result") }}
#include "gelu_sparse/formula.wgsl"

fn given(row: u32, index: u32) -> Values { return unpack(load_before(before_row(row) + index)); }

// result [rows, 1] = R(R(μ) + R(R(σ)·m)), from f32 [rows, 2]. The results of the other steps are [rows, d].
fn cutoff_step(row: u32, index: u32) -> Values {
    return Values(vec4(cutoff_from(bitcast<vec2<f32>>(load_before(before_row(row)).xy), params.multiplier)), vec4(0.0));
}

fn subtract_step(row: u32, index: u32) -> Values {
    let cutoff = before_element(before_row(row), 0u);
    let gate = unpack(load_x(x_row(row) + index));
    return Values(gate[0] - cutoff, gate[1] - cutoff);
}

// max() would drop a NaN.
fn relu(values: vec4<f32>) -> vec4<f32> {
    return bitcast<vec4<f32>>(bitcast<vec4<u32>>(max(values, vec4(0.0))) | select(vec4(0u), vec4(0x7fc00000u), are_nan(values)));
}

fn relu_step(row: u32, index: u32) -> Values { let z = given(row, index); return Values(relu(z[0]), relu(z[1])); }
fn gelu_step(row: u32, index: u32) -> Values { let z = given(row, index); return Values(gelu(z[0]), gelu(z[1])); }

fn multiply_step(row: u32, index: u32) -> Values {
    let z = given(row, index);
    let up = unpack(up_chunk(x_row(row), index));
    return Values(z[0] * up[0], z[1] * up[1]);
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let position = workgroup_index(group) * THREADS + thread;
    let row = position / params.chunks;
    let index = position % params.chunks;
    if row < result_rows() { store_result(result_row(row) + index, pack({{ STEP }}_step(row, index))); }
}
