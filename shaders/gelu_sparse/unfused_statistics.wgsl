// statistics[row] = (μ, σ) of the gate in x [rows, 2d]; statistics is f32 [rows, 2]. A workgroup owns one row.

struct Params { width: u32 }
@group(0) @binding(0) var<uniform> params: Params;
fn width() -> u32 { return params.width; }

#include "gelu_sparse/row.wgsl"
#include "gelu_sparse/statistics.wgsl"
{{ output("statistics", "vec4<f32>") }}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3<u32>, {{ place_arguments }}) {
    let group = group_index(id);
    if group >= group_count() { return; }
    let row = x_row(group);
    let found = statistics_from(place, row, means_about(place, row, 1.0, 0.0));
    if place.thread == 0u { store_statistics(statistics_row(group), found.xyxy); }
}
