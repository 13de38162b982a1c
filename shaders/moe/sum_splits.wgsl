// logits = the sum of the SPLITS parts that logits.wgsl has left in `partial`, in order.
// partial is [SPLITS · tokens, experts], and logits is [tokens, experts]. A thread owns four neighbours in a row.

struct Params { tokens: u32, experts: u32 }
@group(0) @binding(0) var<uniform> params: Params;
{{ input("partial", "vec4<f32>") }}
{{ output("logits", "vec4<f32>") }}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let index = workgroup_index(id) * THREADS + thread;
    let token = index / div_ceil(params.experts, 4u);
    let four = index % div_ceil(params.experts, 4u);
    if token >= params.tokens { return; }
    var sum = vec4(0.0);
    @unroll for (var split = 0u; split < SPLITS; split++) { sum += load_partial(partial_row(split * params.tokens + token) + four); }
    store_logits(logits_row(token) + four, sum);
}
