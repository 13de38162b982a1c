// A direct loader makes its chunks the thread's own elements of the right fragments, without shared memory.
//
// The four lanes of a quad share a line. One fetch, a leg, gives each of them a chunk: 32 of k together, for
// two products. That permutes k, and put_chunk permutes the left operand alike. The lanes take every other
// chunk, so that one leg asks for a whole 128-byte cache line, and the next finds it in the core's cache.
// Quantized chunks are smaller, so a leg gives each lane two or four neighbours, which share their scale.

// The k of a chunk in each lane of a quad.
const QUAD_DEPTH = 32u;
// A subgroup's fragments across the tile.
const OWN_FRAGMENTS = BLOCK_N / (ACROSS * MMA_SIZE);

const_assert MMA_SIZE == 16u && PER_CHUNK == 8u && DOWN == 1u;

#if is_packed
fn slice_of(step: Step, slice: u32) -> Step { return Step(step.start + slice * 4u * QUAD_DEPTH, 0u); }
#else
fn slice_of(step: Step, slice: u32) -> Step { return Step(step.start + slice / 2u * 2u * QUAD_DEPTH + slice % 2u * PER_CHUNK, 0u); }
#endif

// Two turns fill one fragment. The lines are dealt out so that each thread's sums are neighbours in a row.
fn direct_place(operand_tile: Operand, thread: Thread, turn: u32) -> Place {
    let quad = thread.lane / 4u;
    let line = (thread.subgroup * MMA_SIZE + quad / 2u * 4u) * OWN_FRAGMENTS + quad % 2u + 2u * turn;
    return Place(line, thread.lane % 4u * lane_chunks(operand_tile) * PER_CHUNK);
}

// The fragment of a chunk's first or second product, from the chunks of the quad's two lines.
fn direct_fragment(upper: vec4<u32>, lower: vec4<u32>, is_second: bool) -> RightFragment {
    return right_fragment(select(vec4(upper.xy, lower.xy), vec4(upper.zw, lower.zw), is_second));
}
#for loader in loaders if loader.form == "direct"

fn {{ loader.name }}_read(loader: {{ loader.name | title }}, chunk: u32, is_second: bool) -> {{ loader.strip.name }} {
    return {{ loader.strip.name }}(
        #for turn in range(0, loader.turns | length, 2)
        #if is_packed and IS_BF16 and not (operands.has_remainder and loader.operand == "second")
        truncated_fragment(Values(
            unpacked_{{ loader.operand }}(loader.raw{{ turn }}, chunk)[u32(is_second)],
            unpacked_{{ loader.operand }}(loader.raw{{ turn + 1 }}, chunk)[u32(is_second)],
        )),
        #elif is_packed
        direct_fragment(decode_{{ loader.operand }}(loader.raw{{ turn }}, chunk), decode_{{ loader.operand }}(loader.raw{{ turn + 1 }}, chunk), is_second),
        #else
        direct_fragment(loader.raw{{ turn }}, loader.raw{{ turn + 1 }}, is_second),
        #endif
        #endfor
    );
}
#endfor
