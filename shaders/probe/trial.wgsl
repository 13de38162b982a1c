// c = a * b on the matrix units, through the same loads, multiply-add and stores as every product. a is [M, K] and
// b is [K, N], both without gaps between their rows, and c is [M, N] in f32.
// One workgroup does it all, and each of its subgroups owns one row of fragments.

{{ input("a") }}
{{ input("b") }}
{{ output("c", "vec4<f32>") }}

const DOWN = {{ fragments.down }}u;
const THREADS = DOWN * {{ SUBGROUP_MAX }}u;
const K = {{ fragments.deep }}u * MMA_SIZE;
const N = {{ fragments.across }}u * MMA_SIZE;
// In chunks.
const A_PITCH = K / 8u;
const B_PITCH = N / 8u;
const C_PITCH = N / 4u;
const B_START = DOWN * MMA_SIZE * A_PITCH;
const SMEM_CHUNKS = B_START + K * B_PITCH;

#include "gemm/units/matrix.wgsl"
#include "gemm/units/matrix_loads.wgsl"

@compute @workgroup_size(THREADS)
fn main(@builtin(local_invocation_index) thread: u32, @builtin(subgroup_id) subgroup: u32) {
    for (var at = thread; at < B_START; at += THREADS) { set_smem_chunk(at, load_a(at)); }
    for (var at = thread; at < K * B_PITCH; at += THREADS) { set_smem_chunk(B_START + at, load_b(at)); }
    workgroupBarrier();

    // A driver that picks smaller subgroups than the largest leaves some to spare.
    let multiplies = subgroup < DOWN;
    let row = subgroup * MMA_SIZE;
    #for col in range(fragments.across)
    var sums{{ col }} = AccFragment();
    #endfor
    if multiplies {
        for (var k = 0u; k < K; k += MMA_SIZE) {
            let left = load_left_fragment(row * A_PITCH + k / 8u, A_PITCH);
            #for col in range(fragments.across)
            let right{{ col }} = load_right_fragment(B_START + k * B_PITCH + {{ col }}u * MMA_SIZE / 8u, B_PITCH);
            sums{{ col }} = mma(left, right{{ col }}, sums{{ col }});
            #endfor
        }
    }
    // The sums may leave through the memory that held the operands.
    workgroupBarrier();
    if multiplies {
        #for col in range(fragments.across)
        store_acc(sums{{ col }}, row * C_PITCH + {{ col }}u * MMA_SIZE / 4u, C_PITCH);
        #endfor
    }
    workgroupBarrier();
    for (var at = thread; at < DOWN * MMA_SIZE * C_PITCH; at += THREADS) { store_c(at, smem_floats(at)); }
}
