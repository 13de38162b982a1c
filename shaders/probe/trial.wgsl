// c = a · b on the matrix units, through the same loads, multiply-add and stores as every product. a is [M, K] and b is
// [K, N], both without gaps between their rows, and c is [M, N] in f32.
// One workgroup does it all, and each of its subgroups owns one row of fragments.

#include "lib/mma.wgsl"
#include "lib/smem.wgsl"
{{ input("a") }}
{{ input("b") }}
{{ output("c", "vec4<f32>") }}

const THREADS = FRAGMENTS_M * SUBGROUP_MAX;
const K = FRAGMENTS_K * MMA_SIZE;
const N = FRAGMENTS_N * MMA_SIZE;
// In chunks.
const A_PITCH = K / 8u;
const B_PITCH = N / 8u;
const C_PITCH = N / 4u;
const B_START = FRAGMENTS_M * MMA_SIZE * A_PITCH;
const SMEM_CHUNKS = B_START + K * B_PITCH;
const ACC_CHUNKS = FRAGMENTS_M * MMA_SIZE * C_PITCH;

@compute @workgroup_size(THREADS)
fn main(@builtin(local_invocation_index) thread: u32, @builtin(subgroup_id) subgroup: u32) {
    for (var at = thread; at < B_START; at += THREADS) { set_smem_chunk(at, load_a(at)); }
    for (var at = thread; at < K * B_PITCH; at += THREADS) { set_smem_chunk(B_START + at, load_b(at)); }
    workgroupBarrier();

    // A driver that picks smaller subgroups than the largest leaves some to spare.
    let multiplies = subgroup < FRAGMENTS_M;
    let row = subgroup * MMA_SIZE;
    var acc = array<AccFragment, FRAGMENTS_N>();
    if multiplies {
        for (var k = 0u; k < K; k += MMA_SIZE) {
            let left = load_left_fragment(row * A_PITCH + k / 8u, A_PITCH, false);
            @unroll for (var n = 0u; n < FRAGMENTS_N; n++) {
                acc[n] = mma(left, load_right_fragment(B_START + k * B_PITCH + n * MMA_SIZE / 8u, B_PITCH, true), acc[n]);
            }
        }
    }
    // The sums may leave through the memory that held the operands.
    workgroupBarrier();
    if multiplies {
        @unroll for (var n = 0u; n < FRAGMENTS_N; n++) { store_acc(acc[n], row * C_PITCH + n * MMA_SIZE / 4u, C_PITCH); }
    }
    workgroupBarrier();
    for (var at = thread; at < ACC_CHUNKS; at += THREADS) { store_c(at, smem_floats(at)); }
}
