// RMSNorm of a row of the f32 tensor `x`, for a kernel that includes lib/workgroup_sum.wgsl.
// The kernel has `d` and `epsilon` in its params. `norm` is [d], in f32, and `normed` is like x, in the element type.

{{ input("x", "vec4<f32>") }}
{{ input("norm", "vec4<f32>") }}
{{ output("normed") }}

fn weighted(values: Values, col: u32) -> Values { return times(values, read_norm(norm_row(0u), col, params.d)); }
fn inverse_rms(squares: f32) -> f32 { return inverseSqrt(squares / f32(params.d) + params.epsilon); }

fn store_normed_row(token: u32, thread: u32, scale: f32) {
    for (var col = 8u * thread; col < params.d; col += 8u * THREADS) {
        write_normed(normed_row(token), col, params.d, weighted(read_x(x_row(token), col, params.d) * scale, col));
    }
}
