// The vector of matvec.wgsl where the layer starts with RMSNorm, which then costs no dispatch. A workgroup keeps
// x · norm in shared memory, and divides its sums by the root mean square afterwards.

{{ input("norm", "vec4<f32>") }}

// A spare vec4 after each sub-block keeps the lanes in different banks.
var<workgroup> vector: array<vec4<f32>, (TERMS + 31u) / 32u * 9u>;
var<workgroup> thread_squares: array<f32, THREADS>;
var<workgroup> partial_squares: array<f32, 16>;
const_assert THREADS % 16u == 0u;

fn vector_values(range: RowRange, col: u32, end: u32, by_sub_blocks: bool) -> Values {
    let at = col / 4u + col / 32u;
    var values = Values(vector[at], vector[at + 1u]);
    if end - col < 8u { values = keep_first(values, end - col); }
    return values;
}

// Every thread must call it.
fn prepare_vector(token: u32, thread: u32) {
    var squares = 0.0;
    @unroll for (var trip = 0u; trip < (TERMS + 8u * THREADS - 1u) / (8u * THREADS); trip++) {
        let col = 8u * (trip * THREADS + thread);
        if TERMS % (8u * THREADS) == 0u || col < TERMS {
            let values = read_x(x_row(token), col, TERMS);
            let weighted = times(values, read_norm(norm_row(0u), col, TERMS));
            vector[col / 4u + col / 32u] = weighted[0];
            vector[col / 4u + col / 32u + 1u] = weighted[1];
            squares += dot_values(values, values);
        }
    }
    thread_squares[thread] = squares;
    workgroupBarrier();
    // The last threads have the least to do afterwards.
    if thread >= THREADS - 16u {
        var sum = 0.0;
        @unroll for (var i = 0u; i < THREADS / 16u; i++) { sum += thread_squares[16u * i + thread % 16u]; }
        partial_squares[thread % 16u] = sum;
    }
}

// After a later barrier.
fn vector_scale() -> f32 {
    var four = vec4(0.0);
    @unroll for (var i = 0u; i < 16u; i++) { four[i % 4u] += partial_squares[i]; }
    return inverseSqrt(sum_of_four(four) / f32(TERMS) + params.epsilon);
}
