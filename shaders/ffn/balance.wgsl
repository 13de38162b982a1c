// bias_next = bias + rate * sign(mean load - load). The mean comes as a whole part and whether a fraction
// follows it, so that the sign is exact. All tensors are [groups], and a thread owns one group.

struct Params { groups: u32, mean: u32, has_fraction: u32, rate: f32 }
@group(0) @binding(0) var<uniform> params: Params;
// Only read, but it may share a buffer with `bias_next`, and a dispatch uses a buffer in one way.
{{ output("tally", "u32") }}
{{ input("bias", "f32") }}
{{ output("bias_next", "f32") }}

@compute @workgroup_size(256)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let group = workgroup_index(id) * 256u + thread;
    if group >= params.groups { return; }
    let load = load_tally(tally_row(0u) + group);
    var bias = load_bias(bias_row(0u) + group);
    if load > params.mean { bias -= params.rate; } else if load < params.mean + params.has_fraction { bias += params.rate; }
    store_bias_next(bias_next_row(0u) + group, bias);
}
