// The loop in which one operand goes straight into fragments: the right one, or with DIRECT_LEFT the left one. That
// operand is streamed, and each subgroup has its own part of it. The other is buffered: it passes through two buffers of
// shared memory, one being filled while the other is read, so a step has one barrier. On an H200, the smem loop takes
// 1.6 times as long for a dense product of size 4096.
//
// The last step is taken first. Only it can be partial, so the loop needs no masks.
// The functions streamed_… and buffered_… are those of the block loader, lib/load.wgsl.

const FRAGMENTS_M = BLOCK_M / SUBGROUPS_M / MMA_SIZE;
const FRAGMENTS_N = RIGHTS * BLOCK_N / SUBGROUPS_N / MMA_SIZE;
const BUFFER_CHUNKS = SMEM_CHUNKS / 2u;
const_assert select(SUBGROUPS_M, SUBGROUPS_N, DIRECT_LEFT) == 1u && BLOCK_K % 64u == 0u && !(TWO_PARTS || LOOKS_UP);
const_assert select(!LEFT_MN_MAJOR, !DIRECT_LEFT && FRAGMENTS_N == 2u, RIGHT_MN_MAJOR);

const STREAMED_MN = select(BLOCK_N / SUBGROUPS_N, BLOCK_M / SUBGROUPS_M, DIRECT_LEFT);
#if RIGHT_MN_MAJOR
// Here k keeps its order, so the buffered operand may be MN-major too.
const SLICE_K = MMA_SIZE;
const STREAMED = DirectOperand(STREAMED_MN, BLOCK_K, true, BY_ROW, SLICE_K, 4u);
const BUFFERED = SmemOperand(BLOCK_M, BLOCK_K, true, LEFT_MN_MAJOR, 0u);
#else
// Of each 64 terms, lane t of a quad takes the chunks 2t and 2t + 1. One slice loads the even chunks, which asks for whole
// cache lines, and the next finds the odd ones in the core's cache. `put_chunk` permutes the buffered operand to match.
// Quantized chunks are smaller, so there one load takes two or four neighbours, which share their scale.
const SLICE_K = select(32u, min(BLOCK_K, 128u), IS_PACKED);
const STREAMED = DirectOperand(STREAMED_MN, BLOCK_K, false, select(BY_LANE, IN_TURN, DIRECT_LEFT), SLICE_K, max(SLICE_K / 4u, 16u));
const BUFFERED = SmemOperand(select(BLOCK_M, BLOCK_N, DIRECT_LEFT), BLOCK_K, !DIRECT_LEFT, false, STREAMED.lane_k);
#endif
#if DIRECT_LEFT
{{ loader("streamed", "direct", ["left"], "left", pins=true) }}
{{ loader("buffered", "smem", rights, "right", pins=true) }}
#else
{{ loader("streamed", "direct", rights, "right", pins=true, packed=PACKED, by_row=RIGHT_MN_MAJOR) }}
{{ loader("buffered", "smem", ["left"], "left", pins=true) }}
#endif

// The step that is taken after `taken` others. Past the end it repeats the one before, which is in the cache.
fn later_step(taken: u32, steps: u32) -> Step { return (min(taken, max(steps - 1u, 1u)) - 1u) * BLOCK_K; }
#if shape.prefetches_twice and not IS_PACKED

// A short tile has registers for two steps, so the next one's loads are in flight for all of this one. It holds them
// as fragments, and multiplies before it fills the other buffer. One loop that served this and the forms below took up to
// a third longer on an H200, for a padded grouped GEMM of 512 tokens.
alias Held = array<RightFragments, BLOCK_K / MMA_SIZE>;

fn hold_and_load(held: ptr<function, Held>, streamed: StreamedPointer, tile: Tile, step: Step) {
    @unroll for (var slice = 0u; slice < STREAMED_SLICES; slice++) {
        @unroll for (var k = 0u; k < SLICE_K; k += MMA_SIZE) { held[(slice * SLICE_K + k) / MMA_SIZE] = streamed_fragments(streamed, slice * SLICE_K + k); }
        streamed_load_slice(streamed, tile, step, slice);
    }
}

fn take_steps(acc: ptr<function, Accumulators>, buffered: BufferedPointer, streamed: StreamedPointer, tile: Tile, steps: u32) {
    var held: Held;
    hold_and_load(&held, streamed, tile, later_step(1u, steps));
    var buffer = 0u;
    for (var taken = 1u; ; taken++) {
        // This buffer has been filled, and the other one has been read.
        workgroupBarrier();
        @unroll for (var k = 0u; k < BLOCK_K; k += MMA_SIZE) { mma_tile(acc, buffered_fragments(buffer, k), held[k / MMA_SIZE]); }
        if taken == steps { break; }
        buffer = BUFFER_CHUNKS - buffer;
        buffered_store(buffered, buffer);
        buffered_load(buffered, tile, later_step(taken + 1u, steps));
        hold_and_load(&held, streamed, tile, later_step(taken + 1u, steps));
    }
}
#else

fn multiply_at(acc: ptr<function, Accumulators>, streamed: StreamedPointer, buffer: u32, k: u32) {
    #if DIRECT_LEFT
    mma_tile(acc, streamed_fragments(streamed, k), buffered_fragments(buffer, k));
    #else
    mma_tile(acc, buffered_fragments(buffer, k), streamed_fragments(streamed, k));
    #endif
}

// After a step's first multiply-adds, the matrix units have work while the buffer is filled. On an H200 that saves up to 5%
// in long sums of the tallest tile, and costs as much in other tiles and in sums of 512.
const IS_FILLED_LATE = HAS_LONG_SUMS && BLOCK_M >= 128u && !DIRECT_LEFT;

fn fill(buffered: BufferedPointer, buffer: u32, tile: Tile, next: Step) {
    buffered_store(buffered, buffer);
    buffered_load(buffered, tile, next);
}

fn take_steps(acc: ptr<function, Accumulators>, buffered: BufferedPointer, streamed: StreamedPointer, tile: Tile, steps: u32) {
    #if shape.prefetches_twice
    // A step of quantized weights is one slice of few words. They are held for a whole step.
    var held = *streamed;
    streamed_load(streamed, tile, later_step(1u, steps));
    #endif
    var buffer = 0u;
    for (var taken = 1u; taken <= steps; taken++) {
        // This buffer has been filled, and the other one has been read.
        workgroupBarrier();
        if !IS_FILLED_LATE { fill(buffered, BUFFER_CHUNKS - buffer, tile, later_step(taken + 1u, steps)); }
        @unroll for (var k = 0u; k < BLOCK_K; k += MMA_SIZE) {
            #if shape.prefetches_twice
            multiply_at(acc, &held, buffer, k);
            #else
            multiply_at(acc, streamed, buffer, k);
            #endif
            if IS_FILLED_LATE && k == 0u { fill(buffered, BUFFER_CHUNKS - buffer, tile, later_step(taken + 1u, steps)); }
            #if not shape.prefetches_twice
            // A slice's registers are loaded again as soon as it has been multiplied.
            if (k + MMA_SIZE) % SLICE_K == 0u { streamed_load_slice(streamed, tile, later_step(taken, steps), k / SLICE_K); }
            #endif
        }
        #if shape.prefetches_twice
        held = *streamed;
        streamed_load(streamed, tile, later_step(taken + 1u, steps));
        #endif
        buffer = BUFFER_CHUNKS - buffer;
    }
}
#endif

fn sum_tile(tile: Tile) -> Accumulators {
    var acc = Accumulators();
    let steps = step_count(tile, BLOCK_K);
    if steps == 0u { return acc; }
    let last = (steps - 1u) * BLOCK_K;
    var buffered = buffered_loader(tile, 0u);
    buffered_load(&buffered, tile, last);
    var streamed = streamed_loader(tile, thread.subgroup * STREAMED_MN);
    streamed_load(&streamed, tile, last);
    if is_partial_step(tile, last, BLOCK_K) {
        buffered_mask(&buffered, tile, last);
        streamed_mask(&streamed, tile, last);
    }
    buffered_store(&buffered, 0u);
    buffered_load(&buffered, tile, later_step(1u, steps));
    take_steps(&acc, &buffered, &streamed, tile, steps);
    return acc;
}

// A lane has four neighbouring sums in each of a fragment's two rows, and two fragments side by side give it eight.
const IS_PAIRED = FRAGMENTS_N == 2u * RIGHTS;
const OWN_ROWS = FRAGMENTS_M * select(1u, 2u, IS_PAIRED);
const_assert IS_PAIRED || FRAGMENTS_N == RIGHTS;

fn own_place(i: u32) -> vec2<u32> {
    if IS_PAIRED { return vec2(8u * i + thread.lane / 4u, thread.lane % 4u * 8u); }
    return vec2(i * MMA_SIZE + thread.lane % 2u * 8u + thread.lane / 4u, (thread.lane & 2u) * 4u);
}

fn own_values(acc: ptr<function, Accumulators>, right: u32, i: u32) -> Values {
    if IS_PAIRED {
        let both = Values(acc_elements(acc[2u * right][i / 2u])[i % 2u], acc_elements(acc[2u * right + 1u][i / 2u])[i % 2u]);
        if RIGHT_MN_MAJOR { return Values(vec4(both[0].xz, both[1].xz), vec4(both[0].yw, both[1].yw)); }
        return both;
    }
    // With one fragment two lanes trade: the even one takes the upper row, and the odd one the lower.
    let own = acc_elements(acc[right][i]);
    let is_odd = thread.lane % 2u == 1u;
    let traded = shuffle_xor(select(own[1], own[0], is_odd), 1u);
    return Values(select(own[0], traded, is_odd), select(traded, own[1], is_odd));
}

#if not GATHERED_ROWS
#include "lib/epilogue/registers.wgsl"
#endif

fn multiply_tile(tile: Tile) {
    var acc: Accumulators;
    #if COPIES_FOR_PIECES and is_whole_tile
    // A tall tile is held up by its instructions, and with a variable piece each load would look its binding up anew.
    switch tile.piece {
        default: { acc = sum_tile(in_piece(tile, 0u)); }
        #for piece in range(1, RIGHT_PIECES)
        case {{ piece }}u: { acc = sum_tile(in_piece(tile, {{ piece }}u)); }
        #endfor
    }
    #else
    acc = sum_tile(tile);
    #endif
    let first = thread.subgroup * STREAMED_MN;
    store_tile(tile, select(vec2(0u, first), vec2(first, 0u), DIRECT_LEFT), &acc);
}
