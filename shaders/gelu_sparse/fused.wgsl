// y = R(R(gelu(max(R(g − cutoff), 0)))·u), with cutoff = R(R(μ) + R(R(σ)·m)) from each row's gate.
// x is [rows, 2d], each row a gate g and then u; y is [rows, d].
//
// A workgroup owns one of the {{ parts }} parts of a row of y. It takes the statistics of the whole gate,
// in the same order as the other parts do, so they agree on the cutoff without meeting.

fn width() -> u32 { return {{ width }}u; }

#include "gelu_sparse/row.wgsl"
#include "gelu_sparse/formula.wgsl"
#include "gelu_sparse/statistics.wgsl"
// The largest workgroups are faster without the quick rounding.
#set is_quick = IS_BF16 and not streams and threads <= 512
#if is_quick
#include "gelu_sparse/quick.wgsl"
#endif
{{ output("y") }}

const PARTS = {{ parts }}u;
// The chunks of y in one part.
const PART_CHUNKS = {{ part_chunks }}u;

fn gated(gate: vec4<f32>, up: vec4<f32>, cutoff: f32) -> vec4<f32> {
    return round_numbers(gelu(round_numbers(max(gate - cutoff, vec4(0.0))))) * up;
}

fn gated_chunk(gate_bits: vec4<u32>, up_bits: vec4<u32>, cutoff: f32) -> vec4<u32> {
    let gate = unpack(gate_bits);
    let up = unpack(up_bits);
    let chunk = pack(Values(gated(gate[0], up[0], cutoff), gated(gate[1], up[1], cutoff)));
    // max() drops a NaN, so it is put back: all ones are NaN in every type.
    return chunk | vec4(select(0u, 0xffffffffu, is_nan(cutoff)));
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3<u32>, {{ place_arguments }}) {
    #if tight
    // Constant pitches and an unfolded grid: the first load waits for no uniform.
    let group = id.x;
    let row = group / PARTS * div_ceil(2u * width(), PER_CHUNK);
    let out = group / PARTS * chunks();
    #else
    let group = group_index(id);
    if group >= group_count() { return; }
    let row = x_row(group / PARTS);
    let out = y_row(group / PARTS);
    #endif
    let first = group % PARTS * PART_CHUNKS + place.thread;
    let end = min(group % PARTS * PART_CHUNKS + PART_CHUNKS, chunks());

    #if streams
    let raw = means_about(place, row, 1.0, 0.0);
    #else
    // Every load starts before the first is used. Each has a name: an array would leave the registers.
    #set gate_turns = range((chunks + threads - 1) // threads)
    #set own_turns = range((part_chunks + threads - 1) // threads)
    #for turn in gate_turns
    #if (turn + 1) * threads <= whole_chunks
    let gate{{ turn }} = load_x(row + place.thread + {{ turn * threads }}u);
    #else
    let gate{{ turn }} = gate_or_zeros(row, place.thread + {{ turn * threads }}u);
    #endif
    #endfor
    #for turn in own_turns
    // Threads past the part's end repeat its last chunk, and store nothing.
    #set spare = parts * part_chunks > chunks or (turn + 1) * threads > part_chunks
    let index{{ turn }} = {{ "min(first + %du, end - 1u)" | format(turn * threads) if spare else "first + %du" | format(turn * threads) }};
    let own{{ turn }} = {{ "gate%d" | format(turn) if parts == 1 else "load_x(row + index%d)" | format(turn) }};
    #if prefetch
    let up{{ turn }} = up_chunk(row, index{{ turn }});
    #endif
    #endfor

    var moments = Moments();
    #for turn in gate_turns
    moments = with_values(moments, unpack(gate{{ turn }}));
    #endfor
    let raw = means(place, moments);
    #endif
    let cutoff = cutoff_from(statistics_from(place, row, raw), {{ multiplier }}f);

    #if not streams
    #for turn in own_turns if not prefetch
    let up{{ turn }} = up_chunk(row, index{{ turn }});
    #endfor
    #if is_quick
    var witness = vec4(cutoff);
    #endif
    #for turn in own_turns
    #set spare = parts * part_chunks > chunks or (turn + 1) * threads > part_chunks
    #set gated = ("gated_quickly(own%d, up%d, cutoff, &witness)" if is_quick else "gated_chunk(own%d, up%d, cutoff)") | format(turn, turn)
    {{ "if first + %du < end " | format(turn * threads) if spare else "" }}{ store_y(out + index{{ turn }}, {{ gated }}); }
    #endfor
    #endif
    #if is_quick
    if is_finite((witness.x + witness.y) + (witness.z + witness.w)) { return; }
    #endif
    #if streams or is_quick
    // A stride that the compiler cannot know keeps this loop rolled.
    for (var index = first; index < end; index += THREADS{{ " + hidden_zero()" if is_quick else "" }}) {
        store_y(out + index, gated_chunk(load_x(row + index), up_chunk(row, index), cutoff));
    }
    #endif
}
