// The tensors in WEIGHTS, plain or quantized. One with groups has `params.group_rows` rows each, from `params.first_group` on.
// Where no group straddles two pieces, a tile picks its piece once. Else each load picks its own.

struct WeightStart { piece: u32, base: u32 }
#if WEIGHTS | selectattr("packing") | list
#include "lib/packed.wgsl"
#endif
#for matrix in WEIGHTS
#set name = matrix.name
#set panel_rows = matrix.packing.panel_rows if matrix.packing else 1
{{ input(name) }}

// From the start of a group's matrix to one of its rows.
#if panel_rows > 1
fn {{ name }}_offset(row: u32) -> u32 { return row / {{ panel_rows }}u * {{ name }}_pitch() + row % {{ panel_rows }}u * CELL_CHUNKS; }
#else
fn {{ name }}_offset(row: u32) -> u32 { return row * {{ name }}_pitch(); }
#endif

fn {{ name }}_start(group: u32) -> WeightStart {
    #if matrix.has_groups
    let address = {{ name }}_row((group - params.first_group) * (params.group_rows / {{ panel_rows }}u));
    #else
    let address = {{ name }}_row(0u);
    #endif
    #if matrix.picks_piece
    return WeightStart(address / {{ name }}_piece_size(), address % {{ name }}_piece_size());
    #else
    return WeightStart(0u, address);
    #endif
}

#if matrix.picks_piece
fn fetch_{{ name }}(piece: u32, address: u32) -> vec4<u32> { return load_{{ name }}_from(piece, address); }
#else
fn fetch_{{ name }}(piece: u32, address: u32) -> vec4<u32> { return load_{{ name }}(address); }
#endif
#if matrix.packing
#include "lib/dequantize.wgsl"
#endif
#endfor
