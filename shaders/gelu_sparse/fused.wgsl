// y = R(R(gelu(max(R(g − cutoff), 0)))·u), with cutoff = R(R(μ) + R(R(σ)·m)) from each row's gate.
// x is [rows, 2d], each row a gate g and then u; y is [rows, d].
//
// A workgroup owns PART_CHUNKS chunks of a row of y, which has PARTS such parts. It takes the statistics of the whole gate,
// in the same order as the other parts do, so they agree on the cutoff without meeting.
const CHUNKS = (WIDTH + PER_CHUNK - 1u) / PER_CHUNK;
const_assert PARTS * PART_CHUNKS >= CHUNKS;
const_assert IS_BF16 || !ROUNDS_QUICKLY;

fn width() -> u32 { return WIDTH; }
{{ input("x") }}
{{ output("y") }}

#include "lib/workgroup_sum.wgsl"
#include "gelu_sparse/formula.wgsl"
#include "gelu_sparse/statistics.wgsl"
#include "gelu_sparse/quick.wgsl"

fn gated(gate: vec4<f32>, up: vec4<f32>, cutoff: f32) -> vec4<f32> {
    return round_numbers(gelu(round_numbers(max(gate - cutoff, vec4(0.0))))) * up;
}

fn gated_chunk(gate: Values, up: Values, cutoff: f32) -> vec4<u32> {
    let chunk = pack(Values(gated(gate[0], up[0], cutoff), gated(gate[1], up[1], cutoff)));
    // max() drops a NaN, so it is put back: all ones are NaN in every type.
    return chunk | vec4(select(0u, 0xffffffffu, is_nan(cutoff)));
}

// Whether the `i`th load of every thread lies within its part.
fn is_full(i: u32) -> bool { return PARTS * PART_CHUNKS == CHUNKS && (i + 1u) * THREADS <= PART_CHUNKS; }

fn compute(id: vec3<u32>, thread: u32) {
    // A tight call has constant pitches and an unfolded grid, so its first load waits for no uniform.
    let group = select(workgroup_index(id), id.x, IS_TIGHT);
    if !IS_TIGHT && group >= workgroup_count() { return; }
    let row = select(x_row(group / PARTS), group / PARTS * div_ceil(2u * WIDTH, PER_CHUNK), IS_TIGHT);
    let out = select(y_row(group / PARTS), group / PARTS * CHUNKS, IS_TIGHT);
    let first = group % PARTS * PART_CHUNKS + thread;
    let end = min(group % PARTS * PART_CHUNKS + PART_CHUNKS, CHUNKS);

    #if STREAMS
    let cutoff = cutoff_from(statistics_from(thread, row, means_about(thread, row, 1.0, 0.0)), MULTIPLIER);
    #else
    // Every load starts before the first is used.
    const GATE_LOADS = (CHUNKS + THREADS - 1u) / THREADS;
    const PART_LOADS = (PART_CHUNKS + THREADS - 1u) / THREADS;
    var gate: array<vec4<u32>, GATE_LOADS>;
    @unroll for (var i = 0u; i < GATE_LOADS; i++) {
        let index = thread + i * THREADS;
        if (i + 1u) * THREADS <= WIDTH / PER_CHUNK { gate[i] = load_x(row + thread + i * THREADS); }
        else { gate[i] = mask_chunk(load_x(row + min(index, CHUNKS - 1u)), gate_count(index)); }
    }
    var indices: array<u32, PART_LOADS>;
    var own: array<vec4<u32>, PART_LOADS>;
    var up: array<vec4<u32>, PART_LOADS>;
    @unroll for (var i = 0u; i < PART_LOADS; i++) {
        // Threads past the part's end repeat its last chunk, and store nothing.
        indices[i] = select(min(first + i * THREADS, end - 1u), first + i * THREADS, is_full(i));
        if PARTS == 1u { own[i] = gate[i]; } else { own[i] = load_x(row + indices[i]); }
        if PREFETCH { up[i] = up_chunk(row, indices[i]); }
    }

    var moments = Moments();
    @unroll for (var i = 0u; i < GATE_LOADS; i++) { moments = with_values(moments, unpack(gate[i])); }
    let cutoff = cutoff_from(statistics_from(thread, row, means(thread, moments)), MULTIPLIER);

    @unroll for (var i = 0u; i < PART_LOADS; i++) { if !PREFETCH { up[i] = up_chunk(row, indices[i]); } }
    var witness = vec4(cutoff);
    @unroll for (var i = 0u; i < PART_LOADS; i++) {
        if is_full(i) || first + i * THREADS < end {
            if ROUNDS_QUICKLY { store_y(out + indices[i], quick_chunk(unpack(own[i]), unpack(up[i]), cutoff, &witness)); }
            else { store_y(out + indices[i], gated_chunk(unpack(own[i]), unpack(up[i]), cutoff)); }
        }
    }
    if ROUNDS_QUICKLY && is_finite(sum_of_four(witness)) { return; }
    #endif
    #if STREAMS or ROUNDS_QUICKLY
    // A stride that the compiler cannot know keeps the second try rolled.
    for (var index = first; index < end; index += THREADS + select(0u, hidden_zero(), ROUNDS_QUICKLY)) {
        store_y(out + index, gated_chunk(unpack(load_x(row + index)), unpack(up_chunk(row, index)), cutoff));
    }
    #endif
}
