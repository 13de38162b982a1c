// Each token's experts and their weights. A workgroup owns one token.

#include "lib/silu.wgsl"

struct Params { experts: u32, k: u32, renormalize: u32, scale: f32, d: u32 }
@group(0) @binding(0) var<uniform> params: Params;
#if router.gates_shared
{{ input("x") }}
#endif
#if router.routing != "given"
{{ (output if router.ranks else input)("indices", "i32") }}
#endif

const ROUTING_THREADS = {{ [SUBGROUP_MAX, 32] | max if SUBGROUP_MIN else 128 }}u;

#include "moe/routing.wgsl"

@compute @workgroup_size(ROUTING_THREADS)
fn main(
    @builtin(workgroup_id) id: vec3<u32>,
    @builtin(local_invocation_index) thread: u32,
    #if SUBGROUP_MIN
    @builtin(subgroup_id) subgroup: u32,
    @builtin(subgroup_invocation_id) lane: u32,
    @builtin(subgroup_size) lanes: u32,
    #endif
) {
    let token = group_index(id);
    if token >= group_count() { return; }
    // A stride that the compiler cannot know keeps the loops rolled.
    let me = {{ "routing_thread(thread, subgroup, lane, lanes)" if SUBGROUP_MIN else "RoutingThread(thread, 0u, thread, ROUTING_THREADS + hidden_zero())" }};
    #if router.ranks
    choose(token, me, params.k);
    #endif
    if leads(me) { store_routing(token, me); }
}
