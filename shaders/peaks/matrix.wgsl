// The matrix units' multiply-add rate: sums = trips · (terms · transpose(terms)), with nothing loaded in the loop.
// `terms` is four fragments tall and one wide. Each subgroup computes the whole product, and stores its own copy.

#include "lib/entry.wgsl"
#include "lib/mma.wgsl"
#include "lib/smem.wgsl"
#include "lib/tile.wgsl"

struct Params { trips: u32 }
@group(0) @binding(0) var<uniform> params: Params;
{{ input("terms") }}
{{ output("sums", "f32") }}

const THREADS = SUBGROUPS * SUBGROUP_MAX;
const FRAGMENTS_M = 4u;
const FRAGMENTS_N = FRAGMENTS_M;
const PITCH = MMA_SIZE / 8u;
const SMEM_CHUNKS = FRAGMENTS_M * MMA_SIZE * PITCH;
const ACC_CHUNKS = 1u;
const_assert SMEM_CHUNKS <= THREADS;

fn compute_tile(workgroup: vec3<u32>) {
    if thread.index < SMEM_CHUNKS { set_smem_chunk(thread.index, load_terms(thread.index)); }
    workgroupBarrier();
    if thread.subgroup >= SUBGROUPS { return; }
    var left: LeftFragments;
    var right: RightFragments;
    @unroll for (var i = 0u; i < FRAGMENTS_M; i++) {
        left[i] = load_left_fragment(i * MMA_SIZE * PITCH, PITCH, false);
        right[i] = load_right_fragment(i * MMA_SIZE * PITCH, PITCH, false);
    }
    var acc = Accumulators();
    for (var trip = 0u; trip < params.trips; trip++) { mma_tile(&acc, left, right); }
    let first_row = (workgroup_index(workgroup) * SUBGROUPS + thread.subgroup) * FRAGMENTS_M * MMA_SIZE;
    @unroll for (var i = 0u; i < FRAGMENTS_M * FRAGMENTS_N; i++) {
        // naga evaluates the arguments of a store only after it.
        let done = acc[i % FRAGMENTS_N][i / FRAGMENTS_N];
        let address = sums_row(first_row + i / FRAGMENTS_N * MMA_SIZE) + i % FRAGMENTS_N * MMA_SIZE;
        let pitch = sums_pitch();
        coopStoreT(done, &sums[address], pitch);
    }
}
