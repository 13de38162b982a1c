// Finds which elements of a fragment each thread holds. Every element is given its number, lane * 8 + its place
// in the thread, and `numbers` gets where those turn up: a left fragment, a right fragment and sums, each as a
// row-major matrix. Its last matrix is what sum_elements reads of that right fragment, a thread after another.
//
// `pairs` holds the numbers in the element type, and `identity` an identity matrix. One subgroup does it all.

{{ input("pairs") }}
{{ input("identity") }}
{{ output("numbers", "vec4<f32>") }}

const LANES = SIDE * SIDE / 8u;
const STAGE_CHUNKS = LANES;
// A matrix of f32.
const QUADS = 2u * LANES;

#include "gemm/units/matrix.wgsl"
#include "gemm/units/matrix_loads.wgsl"
#include "gemm/units/elements.wgsl"

@compute @workgroup_size(LANES)
fn main(@builtin(subgroup_invocation_id) lane: u32) {
    stage_chunk(lane, load_identity(lane));
    workgroupBarrier();
    let own = load_pairs(lane);
    let left = multiply_add(left_fragment(own), load_right_fragment(0u, SIDE / 8u), SumFragment());
    let right = multiply_add(load_left_fragment(0u, SIDE / 8u), right_fragment(own), SumFragment());
    workgroupBarrier();
    put_sums(left, 0u, SIDE / 4u);
    put_sums(right, QUADS, SIDE / 4u);
    put_sums(sum_fragment(unpack(own)), 2u * QUADS, SIDE / 4u);
    workgroupBarrier();
    for (var quad = lane; quad < 3u * QUADS; quad += LANES) { store_numbers(quad, take_sums(quad)); }
    let elements = sum_elements(right);
    store_numbers(3u * QUADS + 2u * lane, elements[0]);
    store_numbers(3u * QUADS + 2u * lane + 1u, elements[1]);
}
