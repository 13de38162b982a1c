// Finds which elements of a fragment each lane holds. Every element is given its number, lane · 8 + its place in the lane,
// and `numbers` gets where those turn up: in a left fragment, a right fragment and accumulators, each as a row-major
// matrix. Its last matrix is what acc_elements reads of that right fragment, one lane after another.
//
// `pairs` holds the numbers in the element type, and `identity` an identity matrix. One subgroup does it all.

#include "lib/entry.wgsl"
#include "lib/mma.wgsl"
#include "lib/smem.wgsl"
#include "lib/lanes.wgsl"
{{ input("pairs") }}
{{ input("identity") }}
{{ output("numbers", "vec4<f32>") }}

const THREADS = MMA_SIZE * MMA_SIZE / 8u;
const SMEM_CHUNKS = THREADS;
// Of one matrix of f32.
const MATRIX_CHUNKS = 2u * THREADS;
const ACC_CHUNKS = 3u * MATRIX_CHUNKS;

fn compute_tile(workgroup: vec3<u32>) {
    let lane = thread.lane;
    set_smem_chunk(lane, load_identity(lane));
    workgroupBarrier();
    let own = load_pairs(lane);
    let left = mma(make_left(own), load_right_fragment(0u, MMA_SIZE / 8u, false), AccFragment());
    let right = mma(load_left_fragment(0u, MMA_SIZE / 8u, false), make_right(own), AccFragment());
    workgroupBarrier();
    store_acc(left, 0u, MMA_SIZE / 4u);
    store_acc(right, MATRIX_CHUNKS, MMA_SIZE / 4u);
    store_acc(make_acc(unpack(own)), 2u * MATRIX_CHUNKS, MMA_SIZE / 4u);
    workgroupBarrier();
    for (var at = lane; at < ACC_CHUNKS; at += THREADS) { store_numbers(at, smem_floats(at)); }
    let elements = acc_elements(right);
    store_numbers(ACC_CHUNKS + 2u * lane, elements[0]);
    store_numbers(ACC_CHUNKS + 2u * lane + 1u, elements[1]);
}
