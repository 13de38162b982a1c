// Finds which elements of a fragment each thread holds. Every element is given its number, lane * 8 + its place
// in the thread, and `numbers` gets where those turn up: a left fragment, a right fragment and sums, each as a
// row-major matrix. Its last matrix is what acc_elements reads of that right fragment, a thread after another.
//
// `pairs` holds the numbers in the element type, and `identity` an identity matrix. One subgroup does it all.

{{ input("pairs") }}
{{ input("identity") }}
{{ output("numbers", "vec4<f32>") }}

const LANES = MMA_SIZE * MMA_SIZE / 8u;
const SMEM_CHUNKS = LANES;
// A matrix of f32.
const QUADS = 2u * LANES;

#include "gemm/units/matrix.wgsl"
#include "gemm/units/matrix_loads.wgsl"
#include "gemm/units/elements.wgsl"

@compute @workgroup_size(LANES)
fn main(@builtin(subgroup_invocation_id) lane: u32) {
    set_smem_chunk(lane, load_identity(lane));
    workgroupBarrier();
    let own = load_pairs(lane);
    let left = mma(left_fragment(own), load_right_fragment(0u, MMA_SIZE / 8u), AccFragment());
    let right = mma(load_left_fragment(0u, MMA_SIZE / 8u), right_fragment(own), AccFragment());
    workgroupBarrier();
    store_acc(left, 0u, MMA_SIZE / 4u);
    store_acc(right, QUADS, MMA_SIZE / 4u);
    store_acc(acc_fragment(unpack(own)), 2u * QUADS, MMA_SIZE / 4u);
    workgroupBarrier();
    for (var quad = lane; quad < 3u * QUADS; quad += LANES) { store_numbers(quad, smem_floats(quad)); }
    let elements = acc_elements(right);
    store_numbers(3u * QUADS + 2u * lane, elements[0]);
    store_numbers(3u * QUADS + 2u * lane + 1u, elements[1]);
}
