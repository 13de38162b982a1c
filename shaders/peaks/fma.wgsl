// The device's f32 multiply-add rate: sums[row] = terms * (1 + factor + factor^2 + ...), by Horner's rule.
// A thread owns one row of 16 sums, which are independent so that they fill the pipelines.

struct Params { turns: u32, factor: f32 }
@group(0) @binding(0) var<uniform> params: Params;
{{ input("terms", "vec4<f32>") }}
{{ output("sums", "vec4<f32>") }}

@compute @workgroup_size(256)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let row = group_index(group) * 256u + thread;
    if row >= sums_rows() { return; }
    let factor = vec4(params.factor);
    #for i in range(4)
    let term{{ i }} = load_terms(terms_row(row) + {{ i }}u);
    var sum{{ i }} = vec4(0.0);
    #endfor
    for (var turn = 0u; turn < params.turns; turn++) {
        #for i in range(4 * steps_per_turn)
        sum{{ i % 4 }} = fma(sum{{ i % 4 }}, factor, term{{ i % 4 }});
        #endfor
    }
    #for i in range(4)
    store_sums(sums_row(row) + {{ i }}u, sum{{ i }});
    #endfor
}
