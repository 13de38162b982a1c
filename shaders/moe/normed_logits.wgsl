// For a few tokens: normed = RMSNorm(x), and logits[token, expert] = normed[token] · w_router[expert], in f32.
// w_router is [experts, d], and the others are those of norm/row.wgsl. A workgroup owns one logit. Since it reads all of
// its token anyway, the norm costs no dispatch. The first expert's workgroup stores the normed row.

struct Params { tokens: u32, d: u32, epsilon: f32 }
@group(0) @binding(0) var<uniform> params: Params;
{{ input("w_router", "vec4<f32>" if HAS_F32_ROUTER else "vec4<u32>") }}
{{ output("logits", "f32") }}

#include "lib/workgroup_sum.wgsl"
#include "norm/row.wgsl"

fn compute(id: vec3<u32>, thread: u32) {
    if workgroup_index(id) >= workgroup_count() { return; }
    let token = workgroup_index(id) % params.tokens;
    let expert = workgroup_index(id) / params.tokens;
    var sums = vec2(0.0);
    for (var col = 8u * thread; col < params.d; col += 8u * THREADS) {
        let values = read_x(x_row(token), col, params.d);
        let router = read_w_router(w_router_row(expert), col, params.d);
        sums += vec2(dot_values(values, values), dot_values(weighted(values, col), router));
    }
    sums = workgroup_sum(thread, sums);
    let scale = inverse_rms(sums.x);
    if thread == 0u { store_logits(logits_row(token) + expert, sums.y * scale); }
    if expert == 0u { store_normed_row(token, thread, scale); }
}
