// Addresses in the tensors `weights`, which hold `group_rows` rows for each group, from params.first_group on.
// Where no group straddles two pieces, a tile picks its piece once. Else each load picks its own.

struct WeightStart { piece: u32, base: u32 }
#if weights | selectattr("packing") | list
#include "weights/packed.wgsl"
#endif
#for matrix in weights
#set name = matrix.name
#set band = matrix.packing.band if matrix.packing else 1

// From the start of a group's matrix to one of its rows.
#if band > 1
fn {{ name }}_offset(row: u32) -> u32 { return row / {{ band }}u * {{ name }}_pitch() + row % {{ band }}u * CELL_CHUNKS; }
#else
fn {{ name }}_offset(row: u32) -> u32 { return row * {{ name }}_pitch(); }
#endif

fn {{ name }}_start(group: u32) -> WeightStart {
    let address = {{ name }}_row((group - params.first_group) * {{ "(params.group_rows / " ~ band ~ "u)" if band > 1 else "params.group_rows" }});
    #if matrix.picks_piece
    return WeightStart(address / {{ name }}_span(), address % {{ name }}_span());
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
#include "weights/decoder.wgsl"
#endif
#endfor
