// The FMA loop's stage. The threads form a grid, and each owns a few neighbouring rows by eight columns.
//
// Operands are staged as f32, in quads of four along the direction that they have in memory. Quads are ordered
// so that neighbouring threads read neighbouring ones, which leaves no bank conflicts and needs no padding.

const SIDE = 4u;
const QUADS_PER_CHUNK = PER_CHUNK / 4u;
// Neighbours in pairs read the same quad of either operand, which halves the time of a read.
const PAIR = 2u - DOWN % 2u;

const_assert TILE_COLS == 8u * ACROSS && THREADS == DOWN * ACROSS;

#include "gemm/units/fma_fragments.wgsl"

var<workgroup> stage: array<vec4<f32>, STAGE_CHUNKS>;

fn left_owner(thread: Thread) -> u32 { return thread.index / (PAIR * ACROSS) * PAIR + thread.index % PAIR; }
fn right_owner(thread: Thread) -> u32 { return thread.index / PAIR % ACROSS; }
fn owners(panel: Panel) -> u32 { return select(ACROSS, DOWN, panel.is_left); }

fn first_run(panel: Panel, thread: Thread) -> u32 { return thread.index / panel.chunks; }

// The runs hold the first line of each owner, then the second, and so on.
fn line_in_run(panel: Panel, run: u32) -> u32 {
    return run % owners(panel) * (panel.lines / owners(panel)) + run / owners(panel);
}

// Spreads the threads that store one line's quads over the banks.
fn twist(panel: Panel, quad: u32) -> u32 { return quad * max(32u / panel.depth, 1u) % 8u; }

fn quad_offset(panel: Panel, run: u32, quad: u32) -> u32 {
    if !panel.is_transposed { return quad * panel.lines + (run ^ twist(panel, quad)); }
    let owned = max(panel.lines / owners(panel) / 4u, 1u);
    return run * (panel.lines / 4u) + quad % owned * owners(panel) + quad / owned;
}

fn put_chunk(panel: Panel, buffer: u32, run: u32, place: u32, chunk: vec4<u32>) { put_values(panel, buffer, run, place, unpack(chunk)); }

fn put_values(panel: Panel, buffer: u32, run: u32, place: u32, values: Values) {
    stage[buffer + panel.start + quad_offset(panel, run, place * QUADS_PER_CHUNK)] = values[0];
    if QUADS_PER_CHUNK == 2u { stage[buffer + panel.start + quad_offset(panel, run, place * 2u + 1u)] = values[1]; }
}

fn mask_quad(at: u32, first: u32, kept: vec2<u32>) {
    let place = first + vec4(0u, 1u, 2u, 3u);
    stage[at] = select(vec4(0.0), stage[at], (place >= vec4(kept.x)) & (place < vec4(kept.y)));
}

// Zeroes what the thread has put into the stage from outside the sum.
fn mask_turn(panel: Panel, thread: Thread, turn: u32, tile: Tile, step: Step) {
    let kept = within_sum(panel, staged_place(panel, thread, turn), tile, step);
    let run = own_run(panel, thread, turn);
    let quad = own_chunk(panel, thread) * QUADS_PER_CHUNK;
    mask_quad(panel.start + quad_offset(panel, run, quad), 0u, kept);
    if QUADS_PER_CHUNK == 2u { mask_quad(panel.start + quad_offset(panel, run, quad + 1u), 4u, kept); }
}

fn multiplies(thread: Thread) -> bool { return true; }

// One of the four quads of an owner's fragment: a line, or in a transposed panel a k.
fn read_quad(panel: Panel, owner: u32, buffer: u32, index: u32, k: u32, which: u32) -> vec4<f32> {
    let start = buffer + panel.start;
    if panel.is_transposed { return stage[start + (k + which) * (panel.lines / 4u) + index * owners(panel) + owner]; }
    // An owner of fewer than four lines repeats them, and never stores their sums.
    let first_run = (4u * index + which) % (panel.lines / owners(panel)) * owners(panel);
    let twisted = twist(panel, k / 4u);
    // Whole eights stay outside the twist, as a constant offset.
    if owners(panel) % 8u == 0u { return stage[start + k / 4u * panel.lines + first_run + (owner ^ twisted)]; }
    return stage[start + k / 4u * panel.lines + ((first_run + owner) ^ twisted)];
}

fn read_quads(panel: Panel, owner: u32, buffer: u32, index: u32, k: u32) -> mat4x4<f32> {
    return mat4x4(
        read_quad(panel, owner, buffer, index, k, 0u),
        read_quad(panel, owner, buffer, index, k, 1u),
        read_quad(panel, owner, buffer, index, k, 2u),
        read_quad(panel, owner, buffer, index, k, 3u),
    );
}

fn read_left(panel: Panel, thread: Thread, buffer: u32, index: u32, k: u32) -> LeftFragment {
    let quads = read_quads(panel, left_owner(thread), buffer, index, k);
    if panel.is_transposed { return transpose(quads); }
    return quads;
}

fn read_right(panel: Panel, thread: Thread, buffer: u32, index: u32, k: u32) -> RightFragment {
    let quads = read_quads(panel, right_owner(thread), buffer, index, k);
    if panel.is_transposed { return quads; }
    return transpose(quads);
}
