// y = exp(values − peak) / sum, or for the gradient dvalues = y·(dy − Σ y·dy), from each row's `sums`.
//
// All four are [Z, nnz]. A thread owns eight neighbouring entries, whatever their rows, since two rows can
// meet within one word.

#include "common/softmax.wgsl"

// A team is one thread here.
struct Params { teams: u32, places: u32, nnz: u32 }
@group(0) @binding(0) var<uniform> params: Params;
{{ input("rows") }}
{{ input("sums", "vec4<f32>") }}
#if backward
{{ input("y") }}
{{ input("dy") }}
{{ output("dvalues") }}
#else
{{ input("values") }}
{{ output("y") }}
#endif

@compute @workgroup_size({{ threads }})
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let index = group_index(group) * {{ threads }}u + thread;
    if index >= params.teams { return; }
    let units = div_ceil(params.nnz, 8u);
    let z = index / units;
    let first = index % units * 8u;
    #for i in range(8)
    let sums_{{ i }} = load_sums(z * params.places + load_rows(first / 4u + {{ i // 4 }}u)[{{ i % 4 }}]).xy;
    #endfor

    #if backward
    let means = Values({% for i in range(8) %}mean_gradient(sums_{{ i }}), {% endfor %});
    let results = times(read_y(y_row(z), first, params.nnz), read_dy(dy_row(z), first, params.nnz) - means);
    write_dvalues(dvalues_row(z), first, params.nnz, results);
    #else
    let pivots = Values({% for i in range(8) %}pivot_of(sums_{{ i }}.x), {% endfor %});
    let factors = Values({% for i in range(8) %}inverse_or_zero(sums_{{ i }}.y), {% endfor %});
    let weights = exponentials(read_values(values_row(z), first, params.nnz) - pivots);
    write_y(y_row(z), first, params.nnz, times(weights, factors));
    #endif
}
