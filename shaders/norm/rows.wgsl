// normed = x / sqrt(mean(x²) + epsilon) · norm, with the tensors of row.wgsl. A workgroup owns one row.

struct Params { d: u32, epsilon: f32 }
@group(0) @binding(0) var<uniform> params: Params;

#include "lib/workgroup_sum.wgsl"
#include "norm/row.wgsl"

fn compute(id: vec3<u32>, thread: u32) {
    let token = workgroup_index(id);
    if token >= workgroup_count() { return; }
    var squares = 0.0;
    for (var col = 8u * thread; col < params.d; col += 8u * THREADS) {
        let values = read_x(x_row(token), col, params.d);
        squares += dot_values(values, values);
    }
    store_normed_row(token, thread, inverse_rms(workgroup_sum(thread, vec2(squares, 0.0)).x));
}
