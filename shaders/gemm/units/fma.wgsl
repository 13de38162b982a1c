// The FMA loop's stage. The threads form a grid, and each owns a few neighbouring rows by eight columns.
//
// Operands are staged as f32, in quads of four along the direction that they have in memory. Quads are ordered
// so that neighbouring threads read neighbouring ones, which leaves no bank conflicts and needs no padding.

const MMA_SIZE = 4u;
const QUADS_PER_CHUNK = PER_CHUNK / 4u;
// Neighbours in pairs read the same quad of either operand, which halves the time of a read.
const PAIR = 2u - DOWN % 2u;

const_assert BLOCK_N == 8u * ACROSS && THREADS == DOWN * ACROSS;

#include "gemm/units/fma_fragments.wgsl"

var<workgroup> smem: array<vec4<f32>, SMEM_CHUNKS>;

fn left_owner(thread: Thread) -> u32 { return thread.index / (PAIR * ACROSS) * PAIR + thread.index % PAIR; }
fn right_owner(thread: Thread) -> u32 { return thread.index / PAIR % ACROSS; }
fn owners(operand_tile: Operand) -> u32 { return select(ACROSS, DOWN, operand_tile.is_left); }

fn first_run(operand_tile: Operand, thread: Thread) -> u32 { return thread.index / operand_tile.chunks; }

// The runs hold the first line of each owner, then the second, and so on.
fn line_in_run(operand_tile: Operand, run: u32) -> u32 {
    return run % owners(operand_tile) * (operand_tile.lines / owners(operand_tile)) + run / owners(operand_tile);
}

// Spreads the threads that store one line's quads over the banks.
fn twist(operand_tile: Operand, quad: u32) -> u32 { return quad * max(32u / operand_tile.depth, 1u) % 8u; }

fn quad_offset(operand_tile: Operand, run: u32, quad: u32) -> u32 {
    if !operand_tile.is_transposed { return quad * operand_tile.lines + (run ^ twist(operand_tile, quad)); }
    let owned = max(operand_tile.lines / owners(operand_tile) / 4u, 1u);
    return run * (operand_tile.lines / 4u) + quad % owned * owners(operand_tile) + quad / owned;
}

fn put_chunk(operand_tile: Operand, buffer: u32, run: u32, place: u32, chunk: vec4<u32>) { put_values(operand_tile, buffer, run, place, unpack(chunk)); }

fn put_values(operand_tile: Operand, buffer: u32, run: u32, place: u32, values: Values) {
    smem[buffer + operand_tile.start + quad_offset(operand_tile, run, place * QUADS_PER_CHUNK)] = values[0];
    if QUADS_PER_CHUNK == 2u { smem[buffer + operand_tile.start + quad_offset(operand_tile, run, place * 2u + 1u)] = values[1]; }
}

fn mask_quad(at: u32, first: u32, kept: vec2<u32>) {
    let place = first + vec4(0u, 1u, 2u, 3u);
    smem[at] = select(vec4(0.0), smem[at], (place >= vec4(kept.x)) & (place < vec4(kept.y)));
}

// Zeroes what the thread has put into shared memory from outside the sum.
fn mask_turn(operand_tile: Operand, thread: Thread, turn: u32, tile: Tile, step: Step) {
    let kept = within_sum(operand_tile, staged_place(operand_tile, thread, turn), tile, step);
    let run = own_run(operand_tile, thread, turn);
    let quad = own_chunk(operand_tile, thread) * QUADS_PER_CHUNK;
    mask_quad(operand_tile.start + quad_offset(operand_tile, run, quad), 0u, kept);
    if QUADS_PER_CHUNK == 2u { mask_quad(operand_tile.start + quad_offset(operand_tile, run, quad + 1u), 4u, kept); }
}

fn multiplies(thread: Thread) -> bool { return true; }

// One of the four quads of an owner's fragment: a line, or in a transposed panel a k.
fn read_quad(operand_tile: Operand, owner: u32, buffer: u32, index: u32, k: u32, which: u32) -> vec4<f32> {
    let start = buffer + operand_tile.start;
    if operand_tile.is_transposed { return smem[start + (k + which) * (operand_tile.lines / 4u) + index * owners(operand_tile) + owner]; }
    // An owner of fewer than four lines repeats them, and never stores their sums.
    let first_run = (4u * index + which) % (operand_tile.lines / owners(operand_tile)) * owners(operand_tile);
    let twisted = twist(operand_tile, k / 4u);
    // Whole eights stay outside the twist, as a constant offset.
    if owners(operand_tile) % 8u == 0u { return smem[start + k / 4u * operand_tile.lines + first_run + (owner ^ twisted)]; }
    return smem[start + k / 4u * operand_tile.lines + ((first_run + owner) ^ twisted)];
}

fn read_quads(operand_tile: Operand, owner: u32, buffer: u32, index: u32, k: u32) -> mat4x4<f32> {
    return mat4x4(
        read_quad(operand_tile, owner, buffer, index, k, 0u),
        read_quad(operand_tile, owner, buffer, index, k, 1u),
        read_quad(operand_tile, owner, buffer, index, k, 2u),
        read_quad(operand_tile, owner, buffer, index, k, 3u),
    );
}

fn read_left(operand_tile: Operand, thread: Thread, buffer: u32, index: u32, k: u32) -> LeftFragment {
    let quads = read_quads(operand_tile, left_owner(thread), buffer, index, k);
    if operand_tile.is_transposed { return transpose(quads); }
    return quads;
}

fn read_right(operand_tile: Operand, thread: Thread, buffer: u32, index: u32, k: u32) -> RightFragment {
    let quads = read_quads(operand_tile, right_owner(thread), buffer, index, k);
    if operand_tile.is_transposed { return quads; }
    return transpose(quads);
}
