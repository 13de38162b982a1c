// Gives all chunks of a row of `hidden` one shift (hidden_rows.wgsl): the largest of their own, or where it `aligns`,
// the largest of all rows, which a sum over rows needs. `common_shift` keeps that, less LEAST_SHIFT. A team owns a row.

#set reductions = [["shifts", "i32"]]
#include "common/team.wgsl"

struct Params { rows: u32, scratch_rows: u32, chunks: u32 }
@group(0) @binding(0) var<uniform> params: Params;
{{ output("hidden") }}
#if has_common_shift
{{ output("common_shift", "atomic<u32>") }}
#endif
#set hidden_tensors = [["hidden", false]]
#include "swiglu/hidden_rows.wgsl"

fn join_shifts(one: i32, other: i32) -> i32 { return max(one, other); }

fn mark_at(row: u32, chunk: u32) -> u32 { return hidden_row(params.scratch_rows + row) + chunk; }
fn shift_of(mark: vec4<u32>) -> i32 { return select(0, bitcast<i32>(mark.x), mark.y == MARKED); }

fn shift_chunk(row: u32, chunk: u32, by: i32) {
    let address = hidden_row(row) + chunk;
    if by != 0 { store_hidden(address, pack(unpack(load_hidden(address)) * two_to(max(by, -64)))); }
}

@compute @workgroup_size(THREADS)
fn main({{ team_arguments }}) {
    let thread = thread_index(invocation);
    let row = team_index(invocation);
    var own = vec4(0u);
    if row < params.rows { own = load_hidden(hidden_shift_at(row)); }
    #if aligns
    let shift = i32(atomicLoad(&common_shift[common_shift_row(0u)])) + LEAST_SHIFT;
    let chunks = select(0u, params.chunks, row < params.rows && bitcast<i32>(own.x) != shift);
    for (var chunk = thread % LANES; chunk < chunks; chunk += LANES) { shift_chunk(row, chunk, bitcast<i32>(own.x) - shift); }
    if row == 0u && thread == 0u { store_hidden(hidden_summary(), vec4(1u, bitcast<u32>(shift), 0u, 0u)); }
    #else
    let chunks = select(0u, params.chunks, own.y == MARKED);
    var largest = select(0, LEAST_SHIFT, own.y == MARKED);
    for (var chunk = thread % LANES; chunk < chunks; chunk += LANES) { largest = max(largest, shift_of(load_hidden(mark_at(row, chunk)))); }
    let shift = team_shifts(largest, thread);
    for (var chunk = thread % LANES; chunk < chunks; chunk += LANES) {
        let mark = load_hidden(mark_at(row, chunk));
        shift_chunk(row, chunk, shift_of(mark) - shift);
        if mark.y == MARKED { store_hidden(mark_at(row, chunk), vec4(0u)); }
    }
    if thread % LANES != 0u || row >= params.rows { return; }
    if any(own.xy != vec2(bitcast<u32>(shift), 0u)) { store_hidden(hidden_shift_at(row), vec4(bitcast<u32>(shift), 0u, 0u, 0u)); }
    if shift != 0 && load_hidden(hidden_summary()).x == 0u { store_hidden(hidden_summary(), vec4(1u, 0u, 0u, 0u)); }
    #if has_common_shift
    let kept = &common_shift[common_shift_row(0u)];
    if atomicLoad(kept) < u32(shift - LEAST_SHIFT) { atomicMax(kept, u32(shift - LEAST_SHIFT)); }
    #endif
    #endif
}
