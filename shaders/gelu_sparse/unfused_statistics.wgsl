// statistics[row] = (μ, σ) of the gate in x [rows, 2d]; statistics is f32 [rows, 2]. A workgroup owns one row.

struct Params { width: u32 }
@group(0) @binding(0) var<uniform> params: Params;
fn width() -> u32 { return params.width; }
{{ input("x") }}
{{ output("statistics", "vec4<f32>") }}

#include "lib/workgroup_sum.wgsl"
#include "gelu_sparse/statistics.wgsl"

fn compute(id: vec3<u32>, thread: u32) {
    let group = workgroup_index(id);
    if group >= workgroup_count() { return; }
    let row = x_row(group);
    let raw = means_about(thread, row, 1.0, 0.0);
    let found = statistics_from(thread, row, raw);
    if thread == 0u { store_statistics(statistics_row(group), found.xyxy); }
}
