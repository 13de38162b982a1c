// The loader's path through shared memory. There an operand has the rows that it has in global memory. Neighbouring
// threads take neighbouring chunks of a row, and each further load moves on by as many rows as they cover.

struct SmemOperand {
    mn: u32,
    k: u32,
    is_left: bool,
    is_mn_major: bool,
    // That of the other operand if it takes the direct path, and else zero.
    lane_k: u32,
}

// A chunk's place in shared memory.
struct Slot { row: u32, chunk: u32 }

fn smem_rows(operand: SmemOperand) -> u32 { return select(operand.mn, operand.k, operand.is_mn_major); }
fn row_chunks(operand: SmemOperand) -> u32 { return select(operand.k, operand.mn, operand.is_mn_major) / PER_CHUNK; }
fn smem_start(operand: SmemOperand, source: u32) -> u32 { return source * smem_size(operand); }
fn smem_slice_start(operand: SmemOperand, slice: u32) -> u32 { return 0u; }
fn smem_load_chunks(operand: SmemOperand) -> u32 { return 1u; }

fn smem_slot(operand: SmemOperand, i: u32) -> Slot {
    let chunks = row_chunks(operand);
    let index = thread.index + i * THREADS;
    if THREADS % chunks != 0u { return Slot(index / chunks, index % chunks); }
    return Slot(first_smem_row(chunks) + i * (THREADS / chunks), thread.index % chunks);
}

// Some threads may have no last load. For the loads that all have, the test folds away.
fn smem_has_load(operand: SmemOperand, i: u32) -> bool {
    let chunks = operand.mn * operand.k / PER_CHUNK;
    return (i + 1u) * THREADS <= chunks || thread.index + i * THREADS < chunks;
}

fn smem_place(operand: SmemOperand, i: u32) -> Place {
    let slot = smem_slot(operand, i);
    if operand.is_mn_major { return Place(slot.chunk * PER_CHUNK, slot.row); }
    return Place(mn_in_row(operand, slot.row), slot.chunk * PER_CHUNK);
}

#if USES_MATRICES
#include "lib/load/matrix_layout.wgsl"
#else
#include "lib/load/fma_layout.wgsl"
#endif
