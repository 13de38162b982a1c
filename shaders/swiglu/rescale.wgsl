// Gives all chunks of a row of `hidden` one shift (scaled_rows.wgsl): the largest of their own, or where the kernel ALIGNS
// the largest of all rows, which a sum over rows needs. `common_shift` keeps that, less LEAST_SHIFT. A team owns a row.

#include "lib/team.wgsl"
#include "swiglu/scaled_rows.wgsl"

struct Params { rows: u32, scratch_rows: u32, chunks: u32 }
@group(0) @binding(0) var<uniform> params: Params;
{{ tensor_list("scaled", ["hidden"], are_outputs=true) }}
#if HAS_COMMON_SHIFT
{{ output("common_shift", "atomic<u32>") }}
#endif

fn shift_chunk(row: u32, chunk: u32, by: i32) {
    let address = hidden_row(row) + chunk;
    if by != 0 { store_hidden(address, pack(unpack(load_hidden(address)) * two_to(max(by, -64)))); }
}

#if ALIGNS
fn compute(row: u32, lane: u32) {
    if row >= params.rows { return; }
    let own = bitcast<i32>(row_shift(row).x);
    let shift = i32(atomicLoad(&common_shift[common_shift_row(0u)])) + LEAST_SHIFT;
    let chunks = select(0u, params.chunks, own != shift);
    for (var chunk = lane; chunk < chunks; chunk += TEAM_SIZE) { shift_chunk(row, chunk, own - shift); }
    if row == 0u && lane == 0u { store_hidden(hidden_row(summary_row()), vec4(1u, bitcast<u32>(shift), 0u, 0u)); }
}
#else
{{ team_reduction("team_max", "i32", combine="max", once=true) }}

fn mark_at(row: u32, chunk: u32) -> u32 { return hidden_row(params.scratch_rows + row) + chunk; }
fn shift_of(mark: vec4<u32>) -> i32 { return select(0, bitcast<i32>(mark.x), mark.y == MARKED); }

fn compute(row: u32, lane: u32) {
    var own = vec4(0u);
    if row < params.rows { own = row_shift(row); }
    let chunks = select(0u, params.chunks, own.y == MARKED);
    var largest = select(0, LEAST_SHIFT, own.y == MARKED);
    for (var chunk = lane; chunk < chunks; chunk += TEAM_SIZE) { largest = max(largest, shift_of(load_hidden(mark_at(row, chunk)))); }
    let shift = team_max(largest);
    for (var chunk = lane; chunk < chunks; chunk += TEAM_SIZE) {
        let mark = load_hidden(mark_at(row, chunk));
        shift_chunk(row, chunk, shift_of(mark) - shift);
        if mark.y == MARKED { store_hidden(mark_at(row, chunk), vec4(0u)); }
    }
    if lane != 0u || row >= params.rows { return; }
    let summary = hidden_row(summary_row());
    if any(own.xy != vec2(bitcast<u32>(shift), 0u)) { store_hidden(summary + 1u + row, vec4(bitcast<u32>(shift), 0u, 0u, 0u)); }
    if shift != 0 && !has_shifts() { store_hidden(summary, vec4(1u, 0u, 0u, 0u)); }
    #if HAS_COMMON_SHIFT
    let kept = &common_shift[common_shift_row(0u)];
    if atomicLoad(kept) < u32(shift - LEAST_SHIFT) { atomicMax(kept, u32(shift - LEAST_SHIFT)); }
    #endif
}
#endif
