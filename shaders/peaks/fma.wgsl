// The device's f32 multiply-add rate: sums[row] = terms * (1 + factor + factor^2 + ...), by Horner's rule.
// A thread owns one row of 16 sums, which are independent so that they fill the pipelines.

struct Params { trips: u32, factor: f32 }
@group(0) @binding(0) var<uniform> params: Params;
{{ input("terms", "vec4<f32>") }}
{{ output("sums", "vec4<f32>") }}

@compute @workgroup_size(256)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let row = workgroup_index(group) * 256u + thread;
    if row >= sums_rows() { return; }
    let factor = vec4(params.factor);
    var term: array<vec4<f32>, 4>;
    var sum: array<vec4<f32>, 4>;
    @unroll for (var i = 0u; i < 4u; i++) { term[i] = load_terms(terms_row(row) + i); }
    for (var trip = 0u; trip < params.trips; trip++) {
        @unroll for (var i = 0u; i < 4u * TRIP_STEPS; i++) { sum[i % 4u] = fma(sum[i % 4u], factor, term[i % 4u]); }
    }
    @unroll for (var i = 0u; i < 4u; i++) { store_sums(sums_row(row) + i, sum[i]); }
}
