// How operands lie in shared memory for matrix units. A spare chunk after each row keeps a fragment's rows in different banks.

#include "lib/smem.wgsl"

fn row_pitch(operand: SmemOperand) -> u32 { return row_chunks(operand) + 1u; }
fn smem_size(operand: SmemOperand) -> u32 { return smem_rows(operand) * row_pitch(operand); }

fn first_smem_row(chunks: u32) -> u32 {
    // Eight threads store at once. They take rows that are four apart, which do not share a bank.
    if chunks == 4u && THREADS % 32u == 0u { return thread.index / 32u * 8u + (thread.index & 4u) + thread.index / 8u % 4u; }
    return thread.index / chunks;
}

// Beside a direct left operand, the columns come in the order BY_LANE of direct.wgsl.
fn mn_in_row(operand: SmemOperand, row: u32) -> u32 {
    if operand.is_left || operand.lane_k == 0u { return row; }
    return row % 8u / 2u * (operand.mn / 4u) + row % 2u + row / 8u * 2u;
}

fn put_chunk(operand: SmemOperand, start: u32, slot: Slot, chunk: vec4<u32>) {
    let row = start + slot.row * row_pitch(operand);
    #if AMENDED
    if operand.lane_k > 0u {
        // Gives k the order that it has in the direct operand's fragments. This chunk's counterpart there belongs to one
        // lane of a quad, and that lane holds one word of each of four chunks here.
        let taken = operand.lane_k / PER_CHUNK;
        let at = row + (slot.chunk / (4u * taken) * taken + slot.chunk % taken) * 4u;
        @unroll for (var word = 0u; word < 4u; word++) { set_smem_word(at + word, slot.chunk / taken % 4u, chunk[word]); }
        return;
    }
    #endif
    set_smem_chunk(row + slot.chunk, chunk);
}

fn mask_slot(operand: SmemOperand, start: u32, slot: Slot, kept: vec2<u32>) {
    let at = start + slot.row * row_pitch(operand) + slot.chunk;
    if !operand.is_mn_major {
        set_smem_chunk(at, keep_elements(smem_chunk(at), kept));
    } else if kept.y == 0u {
        set_smem_chunk(at, vec4(0u));
    }
}

fn fragment_offset(operand: SmemOperand, mn: u32, k: u32) -> u32 {
    return select(mn, k, operand.is_mn_major) * row_pitch(operand) + select(k, mn, operand.is_mn_major) / PER_CHUNK;
}

// The subgroups take the tile's fragments in turn along both sides, so that a short tile occupies them all.
fn first_fragment() -> vec2<u32> { return vec2(thread.subgroup / SUBGROUPS_N % SUBGROUPS_M, thread.subgroup % SUBGROUPS_N) * MMA_SIZE; }

// A workgroup is sized for the largest subgroup. If the driver picks a smaller one, the extra subgroups help to load and
// to store, but do not multiply.
fn multiplies() -> bool { return SUBGROUP_MIN == SUBGROUP_MAX || thread.subgroup < SUBGROUPS_M * SUBGROUPS_N; }

// The subgroup's first fragment is found apart, so that the others lie at constant distances from it.
fn subgroup_offset(operand: SmemOperand) -> u32 { return fragment_offset(operand, select(first_fragment().y, first_fragment().x, operand.is_left), 0u); }

fn read_left(operand: SmemOperand, first: u32, m: u32, k: u32) -> LeftFragment {
    return load_left_fragment(first + fragment_offset(operand, m * SUBGROUPS_M * MMA_SIZE, k), row_pitch(operand), operand.is_mn_major);
}

fn read_right(operand: SmemOperand, first: u32, n: u32, k: u32) -> RightFragment {
    return load_right_fragment(first + fragment_offset(operand, n * SUBGROUPS_N * MMA_SIZE, k), row_pitch(operand), operand.is_mn_major);
}
