// The loader's path through shared memory. There an operand has the rows that it has in global memory. Neighbouring
// threads take neighbouring chunks of a row, and each further load moves on by as many rows as they cover.

struct SmemOperand {
    mn: u32,
    k: u32,
    is_left: bool,
    is_transposed: bool,
    // Its first source's place in shared memory.
    start: u32,
    // That of the other operand if it takes the direct path, and else zero.
    lane_k: u32,
}

// A chunk's place in shared memory.
struct Slot { row: u32, chunk: u32 }

fn smem_rows(operand: SmemOperand) -> u32 { return select(operand.mn, operand.k, operand.is_transposed); }
fn row_chunks(operand: SmemOperand) -> u32 { return select(operand.k, operand.mn, operand.is_transposed) / PER_CHUNK; }
fn smem_start(operand: SmemOperand, source: u32) -> u32 { return operand.start + source * smem_size(operand); }
fn smem_slices(operand: SmemOperand) -> u32 { return 1u; }
fn smem_load_chunks(operand: SmemOperand) -> u32 { return 1u; }

fn smem_slot(operand: SmemOperand, i: u32) -> Slot {
    let chunks = row_chunks(operand);
    let index = thread.index + i * THREADS;
    if THREADS % chunks != 0u { return Slot(index / chunks, index % chunks); }
    return Slot(first_smem_row(operand) + i * (THREADS / chunks), thread.index % chunks);
}

// Whether any thread has an `i`th load, and whether this one has.
fn smem_may_load(operand: SmemOperand, i: u32) -> bool { return i * THREADS < smem_rows(operand) * row_chunks(operand); }

fn smem_has_load(operand: SmemOperand, i: u32) -> bool {
    let is_for_all = (i + 1u) * THREADS <= smem_rows(operand) * row_chunks(operand);
    return is_for_all | (smem_may_load(operand, i) & (smem_slot(operand, i).row < smem_rows(operand)));
}

fn smem_place(operand: SmemOperand, slice: u32, i: u32) -> Place {
    let slot = smem_slot(operand, i);
    if operand.is_transposed { return Place(slot.chunk * PER_CHUNK, slot.row); }
    return Place(mn_in_row(operand, slot.row), slot.chunk * PER_CHUNK);
}

#if USES_MATRICES
#include "lib/load/matrix_layout.wgsl"
#else
#include "lib/load/fma_layout.wgsl"
#endif

// A subgroup's fragments at `k` within the step, from the operands in `buffer`: the first `rows` left ones, and all right ones.
fn read_lefts(operand: SmemOperand, buffer: u32, rows: u32, k: u32) -> LeftFragments {
    var fragments: LeftFragments;
    @unroll for (var m = 0u; m < FRAGMENTS_M; m++) {
        if m < rows { fragments[m] = read_left(operand, buffer + operand.start, m, k); }
    }
    return fragments;
}

fn read_rights(operand: SmemOperand, buffer: u32, sources: u32, k: u32) -> RightFragments {
    var fragments: RightFragments;
    let each = FRAGMENTS_N / sources;
    @unroll for (var n = 0u; n < FRAGMENTS_N; n++) { fragments[n] = read_right(operand, buffer + smem_start(operand, n / each), n % each, k); }
    return fragments;
}
