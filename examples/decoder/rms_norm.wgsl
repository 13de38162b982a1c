// stream += update, if there is one; then y = stream / sqrt(mean(stream²) + epsilon) * weight.
// `weight` is [d], and the others are [rows, d]. A workgroup owns one row, and a thread every TEAM_SIZE-th eight of it.

struct Params { d: u32, epsilon: f32 }
@group(0) @binding(0) var<uniform> params: Params;
#if ADDS
{{ output("stream") }}
{{ input("update") }}
#else
{{ input("stream") }}
#endif
{{ input("weight") }}
{{ output("y") }}

#include "lib/team.wgsl"
{{ team_reduction("team_sum", "f32", once=true) }}

fn compute(row: u32, lane: u32) {
    if row >= workgroup_count() { return; }
    let d = params.d;

    var squares = 0.0;
    for (var col = 8u * lane; col < d; col += 8u * TEAM_SIZE) {
        #if ADDS
        let sum = read_stream(stream_row(row), col, d) + read_update(update_row(row), col, d);
        write_stream(stream_row(row), col, d, sum);
        #endif
        // Read after the write, so that the norm is that of the rounded stream.
        let values = read_stream(stream_row(row), col, d);
        squares += dot_values(values, values);
    }
    let scale = inverseSqrt(team_sum(squares) / f32(d) + params.epsilon);

    for (var col = 8u * lane; col < d; col += 8u * TEAM_SIZE) {
        let values = read_stream(stream_row(row), col, d) * scale;
        let weights = read_weight(weight_row(0u), col, d);
        write_y(y_row(row), col, d, Values(values[0] * weights[0], values[1] * weights[1]));
    }
}
