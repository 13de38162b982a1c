// stream += update, if there is one; then y = stream / sqrt(mean(stream²) + epsilon) * weight.
// `weight` is [d], and the others are [rows, d]. A workgroup owns one row, and a thread every LANES-th eight of it.

struct Params { d: u32, epsilon: f32 }
@group(0) @binding(0) var<uniform> params: Params;
#if adds
{{ output("stream") }}
{{ input("update") }}
#else
{{ input("stream") }}
#endif
{{ input("weight") }}
{{ output("y") }}

fn join_sum(a: f32, b: f32) -> f32 { return a + b; }
#set reductions = [["sum", "f32"]]
#include "common/team.wgsl"

@compute @workgroup_size(THREADS)
fn main({{ team_arguments }}) {
    let row = group_index(invocation.group);
    if row >= group_count() { return; }
    let thread = thread_index(invocation);
    let d = params.d;

    var squares = 0.0;
    for (var col = 8u * thread; col < d; col += 8u * LANES) {
        #if adds
        let sum = read_stream(stream_row(row), col, d) + read_update(update_row(row), col, d);
        write_stream(stream_row(row), col, d, sum);
        #endif
        // Read after the write, so that the norm is that of the rounded stream.
        let values = read_stream(stream_row(row), col, d);
        squares += dot_values(values, values);
    }
    let scale = inverseSqrt(team_sum(squares, thread) / f32(d) + params.epsilon);

    for (var col = 8u * thread; col < d; col += 8u * LANES) {
        let values = read_stream(stream_row(row), col, d) * scale;
        let weights = read_weight(weight_row(0u), col, d);
        write_y(y_row(row), col, d, Values(values[0] * weights[0], values[1] * weights[1]));
    }
}
