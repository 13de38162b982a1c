// The loop in which one operand goes straight into fragments: the right one, or with DIRECT_LEFT the left one. That
// operand is streamed, and each subgroup has its own part of it. The other is buffered: it passes through two buffers of
// shared memory, one being filled while the other is read, so a step has one barrier.
//
// The last step is taken first. Only it can be ragged, so the loop has no mask and no branch.

#include "lib/load/smem.wgsl"
#include "lib/load/direct.wgsl"

const FRAGMENTS_M = BLOCK_M / SUBGROUPS_M / MMA_SIZE;
const FRAGMENTS_N = RIGHTS * BLOCK_N / SUBGROUPS_N / MMA_SIZE;
const BUFFER_CHUNKS = SMEM_CHUNKS / 2u;
const_assert select(SUBGROUPS_M, SUBGROUPS_N, DIRECT_LEFT) == 1u && BLOCK_K % 64u == 0u;
const_assert !(LEFT_TRANSPOSED || RIGHT_TRANSPOSED || TWO_PARTS || LOOKS_UP);

// A lane takes two neighbouring chunks, so that one slice asks for whole cache lines and the next finds them in the
// core's cache. Quantized chunks are smaller, so there one load takes two or four, which share their scale.
const STREAMED_MN = select(BLOCK_N / SUBGROUPS_N, BLOCK_M / SUBGROUPS_M, DIRECT_LEFT);
const SLICE_K = select(32u, min(BLOCK_K, 128u), IS_PACKED);
const STREAMED = DirectOperand(STREAMED_MN, BLOCK_K, false, select(BY_LANE, IN_TURN, DIRECT_LEFT), SLICE_K, max(SLICE_K / 4u, 16u));
const BUFFERED = SmemOperand(select(BLOCK_M, BLOCK_N, DIRECT_LEFT), BLOCK_K, !DIRECT_LEFT, false, 0u, STREAMED.lane_k);
#if DIRECT_LEFT
{{ loader("streamed", "direct", ["left"], "left", pins=true) }}
{{ loader("buffered", "smem", rights, "right", pins=true) }}
#else
{{ loader("streamed", "direct", rights, "right", pins=true, packed=PACKED) }}
{{ loader("buffered", "smem", ["left"], "left", pins=true) }}
#endif

// The step that is taken after `taken` others. Past the end it repeats the one before, which is in the cache.
fn later_step(taken: u32, steps: u32, k: u32) -> Step { return (min(taken, max(steps - 1u, 1u)) - 1u) * k; }

fn sum_tile(shape: Shape, tile: Tile, acc: ptr<function, Accumulators>) {
    let steps = step_count(tile, shape.k);
    if steps == 0u { return; }
    let slice_k = min(shape.k, SLICE_K);
    let in_registers = DirectOperand(STREAMED.mn, shape.k, false, STREAMED.order, slice_k, max(slice_k / 4u, 16u));
    let in_smem = SmemOperand(select(shape.m, BLOCK_N, DIRECT_LEFT), shape.k, !DIRECT_LEFT, false, 0u, in_registers.lane_k);
    let rows = shape.m / SUBGROUPS_M / MMA_SIZE;

    let last = (steps - 1u) * shape.k;
    var buffered = buffered_loader(in_smem, tile, 0u);
    buffered_load(in_smem, &buffered, tile, last);
    var streamed = streamed_loader(in_registers, tile, thread.subgroup * STREAMED_MN);
    streamed_load(in_registers, &streamed, tile, last);
    if is_ragged(tile, last, shape.k) {
        buffered_mask(in_smem, &buffered, tile, last);
        streamed_mask(in_registers, &streamed, tile, last);
    }
    buffered_store(in_smem, buffered, 0u);
    buffered_load(in_smem, &buffered, tile, later_step(1u, steps, shape.k));
    // Where the registers hold two steps, the next one's loads are in flight for all of this one.
    var current = streamed;
    if shape.prefetches_twice { streamed_load(in_registers, &streamed, tile, later_step(1u, steps, shape.k)); }

    var buffer = 0u;
    for (var taken = 1u; taken <= steps; taken++) {
        // This buffer has been filled, and the other one has been read.
        workgroupBarrier();
        buffered_store(in_smem, buffered, BUFFER_CHUNKS - buffer);
        buffered_load(in_smem, &buffered, tile, later_step(taken + 1u, steps, shape.k));
        if !shape.prefetches_twice { current = streamed; }
        @unroll for (var slice = 0u; slice < STREAMED_SLICES; slice++) {
            if slice * slice_k < shape.k {
                @unroll for (var within = 0u; within < SLICE_K; within += MMA_SIZE) {
                    let k = slice * slice_k + within;
                    #if DIRECT_LEFT
                    if within < slice_k { mma_tile(acc, streamed_fragments(in_registers, current, k), read_rights(in_smem, buffer, RIGHTS, k), rows); }
                    #else
                    if within < slice_k { mma_tile(acc, read_lefts(in_smem, buffer, rows, k), streamed_fragments(in_registers, current, k), rows); }
                    #endif
                }
                // A slice's registers are loaded again as soon as it has been multiplied.
                if !shape.prefetches_twice { streamed_load_slice(in_registers, &streamed, tile, later_step(taken, steps, shape.k), slice); }
            }
        }
        if shape.prefetches_twice {
            current = streamed;
            streamed_load(in_registers, &streamed, tile, later_step(taken + 1u, steps, shape.k));
        }
        buffer = BUFFER_CHUNKS - buffer;
    }
}

// A lane has four neighbouring sums in each of a fragment's two rows, and two fragments side by side give it eight.
const IS_PAIRED = FRAGMENTS_N == 2u * RIGHTS;
const OWN_ROWS = FRAGMENTS_M * select(1u, 2u, IS_PAIRED);
const_assert IS_PAIRED || FRAGMENTS_N == RIGHTS;

fn own_rows(shape: Shape) -> u32 { return OWN_ROWS * shape.m / BLOCK_M; }

fn own_place(shape: Shape, i: u32) -> vec2<u32> {
    if IS_PAIRED { return vec2(8u * i + thread.lane / 4u, thread.lane % 4u * 8u); }
    return vec2(i * MMA_SIZE + thread.lane % 2u * 8u + thread.lane / 4u, (thread.lane & 2u) * 4u);
}

fn own_values(acc: Accumulators, right: u32, i: u32) -> Values {
    if IS_PAIRED { return Values(acc_elements(acc[2u * right][i / 2u])[i % 2u], acc_elements(acc[2u * right + 1u][i / 2u])[i % 2u]); }
    // With one fragment two lanes trade: the even one takes the upper row, and the odd one the lower.
    let own = acc_elements(acc[right][i]);
    let is_odd = thread.lane % 2u == 1u;
    let traded = shuffle_xor(select(own[1], own[0], is_odd), 1u);
    return Values(select(own[0], traded, is_odd), select(traded, own[1], is_odd));
}

fn own_corner() -> vec2<u32> { return thread.subgroup * STREAMED.mn * select(vec2(0u, 1u), vec2(1u, 0u), DIRECT_LEFT); }

fn multiply_as(shape: Shape, tile: Tile) {
    var acc = Accumulators();
    sum_tile(shape, tile, &acc);
    store_tile(shape, tile, own_corner(), acc);
}
#if COPIES_FOR_PIECES

// A tall tile is held up by its instructions, and with a variable piece each load would look its binding up anew.
fn multiply_by_piece(shape: Shape, tile: Tile) {
    var acc = Accumulators();
    switch tile.piece {
        default: { sum_tile(shape, in_piece(tile, 0u), &acc); }
        #for piece in range(1, RIGHT_PIECES)
        case {{ piece }}u: { sum_tile(shape, in_piece(tile, {{ piece }}u), &acc); }
        #endfor
    }
    store_tile(shape, tile, own_corner(), acc);
}
#endif
