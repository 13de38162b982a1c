// The loop in which both operands pass through shared memory, which holds one step. It serves matrix units and the FMA
// loop alike.
//
// The loads end the loop's body, under no branch, and their registers are only read, once: masks act on shared memory.
// Otherwise NVIDIA's compiler moves the loads down to their use, or copies their results and so waits for them.

const FRAGMENTS_M = (BLOCK_M / SUBGROUPS_M + MMA_SIZE - 1u) / MMA_SIZE;
const FRAGMENTS_N = RIGHTS * BLOCK_N / SUBGROUPS_N / MMA_SIZE;
const_assert BLOCK_N % (SUBGROUPS_N * MMA_SIZE) == 0u && BLOCK_K % MMA_SIZE == 0u;

const LEFT = SmemOperand(BLOCK_M, BLOCK_K, true, LEFT_MN_MAJOR, 0u);
const RIGHT = SmemOperand(BLOCK_N, BLOCK_K, false, RIGHT_MN_MAJOR, 0u);
{{ loader("left", "smem", ["left"], "left", looks_up=LOOKS_UP) }}
{{ loader("right", "smem", rights, "right", packed=PACKED, pieces=RIGHT_BRANCHES, looks_up=LOOKS_UP) }}

fn mask_load(operand: SmemOperand, start: u32, tile: Tile, step: Step, i: u32) {
    mask_slot(operand, start, smem_slot(operand, i), within_sum(tile, step + smem_place(operand, i).k, operand.is_mn_major));
}

// Zeroes what the thread has put into shared memory from outside the sum.
fn mask_smem(operand: SmemOperand, start: u32, tile: Tile, step: Step) {
    let loads = select(RIGHT_LOADS, LEFT_LOADS, operand.is_left);
    #if UNROLLS_MASKS
    // A driver with a loop budget would charge every step for a loop here.
    @unroll for (var i = 0u; i < max(LEFT_LOADS, RIGHT_LOADS); i++) {
        if i < loads && smem_has_load(operand, i) { mask_load(operand, start, tile, step, i); }
    }
    #else
    for (var i = 0u; i < loads && smem_has_load(operand, i); i++) { mask_load(operand, start, tile, step, i); }
    #endif
}

// In shared memory, the left operand follows the right ones.
fn left_start() -> u32 { return smem_start(RIGHT, RIGHTS); }

fn load_step(left: LeftPointer, right: RightPointer, tile: Tile, index: u32) {
    left_load(left, in_part(tile, index % SUM_PARTS), index / SUM_PARTS * BLOCK_K);
    right_load(right, in_part(tile, index % SUM_PARTS), index / SUM_PARTS * BLOCK_K);
}

fn store_step(left: LeftPointer, right: RightPointer, tile: Tile, index: u32) {
    left_store(left, left_start());
    right_store(right, 0u);
    let step = index / SUM_PARTS * BLOCK_K;
    if is_partial_step(tile, step, BLOCK_K) {
        mask_smem(LEFT, left_start(), tile, step);
        @unroll for (var source = 0u; source < RIGHTS; source++) { mask_smem(RIGHT, smem_start(RIGHT, source), tile, step); }
    }
}

fn multiply_tile(tile: Tile) {
    let steps = step_count(tile, BLOCK_K);
    var acc: Accumulators;
    #if PROMOTION_TRIPS
    var totals: Accumulators;
    #endif
    if steps > 0u {
        var left = left_loader(tile, 0u);
        var right = right_loader(tile, 0u);
        load_step(&left, &right, tile, 0u);
        store_step(&left, &right, tile, 0u);
        load_step(&left, &right, tile, 1u);
        for (var next = 1u; ; next++) {
            // A step is in shared memory, and the next one's loads are in flight while it is multiplied.
            workgroupBarrier();
            if multiplies() {
                @unroll for (var k = 0u; k < BLOCK_K; k += MMA_SIZE) { mma_tile(&acc, left_fragments(left_start(), k), right_fragments(0u, k)); }
            }
            #if PROMOTION_TRIPS
            if is_promotion_due(next) || next == steps { promote_tile(&totals, &acc); }
            #endif
            if next == steps { break; }
            // Its fragments have been read.
            workgroupBarrier();
            store_step(&left, &right, tile, next);
            load_step(&left, &right, tile, next + 1u);
        }
    }
    #if PROMOTION_TRIPS
    acc = totals;
    #endif
    store_tile(tile, vec2(0u), &acc);
}

#if USES_MATRICES
#include "lib/epilogue/smem.wgsl"
#else
const OWN_ROWS = BLOCK_M / SUBGROUPS_M;
const_assert BLOCK_N == 8u * SUBGROUPS_N && THREADS == SUBGROUPS_M * SUBGROUPS_N;

fn own_place(i: u32) -> vec2<u32> { return vec2(thread_m() * OWN_ROWS + i, thread_n() * 8u); }

fn own_values(acc: ptr<function, Accumulators>, right: u32, i: u32) -> Values {
    return Values(acc[2u * right][i / 4u][i % 4u], acc[2u * right + 1u][i / 4u][i % 4u]);
}

#include "lib/epilogue/registers.wgsl"
#endif
