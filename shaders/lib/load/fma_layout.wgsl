// How operands lie in shared memory for the FMA loop. A thread stands in for a subgroup, and owns a few neighbouring
// rows of the tile by eight columns.
//
// Operands are stored as f32, in vectors of four along the direction that they have in global memory. The vectors are
// ordered so that neighbouring threads read neighbouring ones, which leaves no bank conflicts and needs no padding.

const CHUNK_VECTORS = PER_CHUNK / 4u;
// Neighbours in pairs read the same vector of either operand, which halves the time of a read.
const PAIR = 2u - SUBGROUPS_M % 2u;

var<workgroup> smem: array<vec4<f32>, SMEM_CHUNKS>;

fn smem_floats(at: u32) -> vec4<f32> { return smem[at]; }
fn set_smem_floats(at: u32, four: vec4<f32>) { smem[at] = four; }

fn multiplies() -> bool { return true; }
fn thread_m() -> u32 { return thread.index / (PAIR * SUBGROUPS_N) * PAIR + thread.index % PAIR; }
fn thread_n() -> u32 { return thread.index / PAIR % SUBGROUPS_N; }
fn owners(operand: SmemOperand) -> u32 { return select(SUBGROUPS_N, SUBGROUPS_M, operand.is_left); }

fn smem_size(operand: SmemOperand) -> u32 { return operand.mn * operand.k / 4u; }
fn first_smem_row(chunks: u32) -> u32 { return thread.index / chunks; }

// The rows hold the first mn of each owner, then the second, and so on.
fn mn_in_row(operand: SmemOperand, row: u32) -> u32 { return row % owners(operand) * (operand.mn / owners(operand)) + row / owners(operand); }

// Spreads the threads that store one row's vectors over the banks.
fn bank_swizzle(operand: SmemOperand, vector: u32) -> u32 { return vector * max(32u / operand.k, 1u) % 8u; }

fn vector_offset(operand: SmemOperand, row: u32, vector: u32) -> u32 {
    if !operand.is_mn_major { return vector * operand.mn + (row ^ bank_swizzle(operand, vector)); }
    let owned = max(operand.mn / owners(operand) / 4u, 1u);
    return row * (operand.mn / 4u) + vector % owned * owners(operand) + vector / owned;
}

fn put_chunk(operand: SmemOperand, start: u32, slot: Slot, chunk: vec4<u32>) { put_values(operand, start, slot, unpack(chunk)); }

fn put_values(operand: SmemOperand, start: u32, slot: Slot, values: Values) {
    @unroll for (var i = 0u; i < CHUNK_VECTORS; i++) { smem[start + vector_offset(operand, slot.row, slot.chunk * CHUNK_VECTORS + i)] = values[i]; }
}

fn mask_slot(operand: SmemOperand, start: u32, slot: Slot, kept: vec2<u32>) {
    @unroll for (var i = 0u; i < CHUNK_VECTORS; i++) {
        let at = start + vector_offset(operand, slot.row, slot.chunk * CHUNK_VECTORS + i);
        let place = 4u * i + vec4(0u, 1u, 2u, 3u);
        smem[at] = select(vec4(0.0), smem[at], (place >= vec4(kept.x)) & (place < vec4(kept.y)));
    }
}

// One of the four vectors of an owner's fragment: an mn, or in an MN-major operand a k.
fn read_vector(operand: SmemOperand, start: u32, owner: u32, index: u32, k: u32, i: u32) -> vec4<f32> {
    if operand.is_mn_major { return smem[start + (k + i) * (operand.mn / 4u) + index * owners(operand) + owner]; }
    // An owner of fewer than four rows repeats them, and never stores their sums.
    let first_row = (4u * index + i) % (operand.mn / owners(operand)) * owners(operand);
    let swizzle = bank_swizzle(operand, k / 4u);
    // Whole eights stay outside the swizzle, as a constant offset.
    if owners(operand) % 8u == 0u { return smem[start + k / 4u * operand.mn + first_row + (owner ^ swizzle)]; }
    return smem[start + k / 4u * operand.mn + ((first_row + owner) ^ swizzle)];
}

fn read_fragment(operand: SmemOperand, start: u32, owner: u32, index: u32, k: u32) -> mat4x4<f32> {
    var vectors: mat4x4<f32>;
    @unroll for (var i = 0u; i < 4u; i++) { vectors[i] = read_vector(operand, start, owner, index, k, i); }
    if operand.is_mn_major == operand.is_left { return transpose(vectors); }
    return vectors;
}

// The swizzle leaves no part of a thread's place that all its reads share.
fn subgroup_offset(operand: SmemOperand) -> u32 { return 0u; }
fn read_left(operand: SmemOperand, start: u32, m: u32, k: u32) -> LeftFragment { return read_fragment(operand, start, thread_m(), m, k); }
fn read_right(operand: SmemOperand, start: u32, n: u32, k: u32) -> RightFragment { return read_fragment(operand, start, thread_n(), n, k); }
