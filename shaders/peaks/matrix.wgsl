// The matrix units' multiply-add rate: sums = turns * (terms * transpose(terms)), with nothing loaded in the loop.
// `terms` is four fragments tall and one wide. Each subgroup computes the whole product, and stores its own copy.

struct Params { turns: u32 }
@group(0) @binding(0) var<uniform> params: Params;
{{ input("terms") }}
{{ output("sums", "f32") }}

#set side = fragment
const MMA_SIZE = {{ side }}u;
const SUBGROUPS = {{ subgroups }}u;
// As in gemm/units/matrix_loads.wgsl.
#set operand, element, per_chunk = ("f32", "vec4<f32>", 1) if AMENDED else (("f16", "f16", 8) if LOADS_SCALARS else ("f16", "vec4<f16>", 2))
var<workgroup> stage: array<{{ element }}, MMA_SIZE * MMA_SIZE / 2u * {{ per_chunk }}u>;
const PITCH = MMA_SIZE / 8u * {{ per_chunk }}u;

@compute @workgroup_size({{ subgroups * SUBGROUP_MAX }})
fn main(
    @builtin(workgroup_id) group: vec3<u32>,
    @builtin(local_invocation_index) thread: u32,
    @builtin(subgroup_id) subgroup: u32,
) {
    if thread < MMA_SIZE * MMA_SIZE / 2u {
        let chunk = load_terms(thread);
        #if AMENDED
        stage[thread] = bitcast<vec4<f32>>(chunk);
        #elif not LOADS_SCALARS
        stage[2u * thread] = bitcast<vec4<f16>>(chunk.xy);
        stage[2u * thread + 1u] = bitcast<vec4<f16>>(chunk.zw);
        #else
        let halves = array(bitcast<vec4<f16>>(chunk.xy), bitcast<vec4<f16>>(chunk.zw));
        #for i in range(8)
        stage[8u * thread + {{ i }}u] = halves[{{ i // 4 }}][{{ i % 4 }}];
        #endfor
        #endif
    }
    workgroupBarrier();
    if subgroup >= SUBGROUPS || group_index(group) >= group_count() { return; }
    #for i in range(4)
    let left{{ i }} = coopLoadT<coop_mat{{ side }}x{{ side }}<{{ operand }}, A>>(&stage[{{ i }}u * MMA_SIZE * PITCH], PITCH);
    let right{{ i }} = coopLoad<coop_mat{{ side }}x{{ side }}<{{ operand }}, B>>(&stage[{{ i }}u * MMA_SIZE * PITCH], PITCH);
    #endfor
    #for i in range(16)
    var sum{{ i }} = coop_mat{{ side }}x{{ side }}<f32, C>();
    #endfor
    for (var turn = 0u; turn < params.turns; turn++) {
        #for i in range(16)
        sum{{ i }} = coopMultiplyAdd(left{{ i // 4 }}, right{{ i % 4 }}, sum{{ i }});
        #endfor
    }
    let first_row = (group_index(group) * SUBGROUPS + subgroup) * 4u * MMA_SIZE;
    let pitch = sums_pitch();
    #for i in range(16)
    let done{{ i }} = sum{{ i }};
    let address{{ i }} = sums_row(first_row + {{ i // 4 }}u * MMA_SIZE) + {{ i % 4 }}u * MMA_SIZE;
    coopStoreT(done{{ i }}, &sums[address{{ i }}], pitch);
    #endfor
}
