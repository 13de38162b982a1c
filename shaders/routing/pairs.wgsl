// A pair is one choice of one token: pair = token * k + slot in indices [tokens, k]. The sort works on blocks of BLOCK pairs.

// The last two are for the tiles that sort_few.wgsl lists.
struct Params { pairs: u32, groups: u32, k: u32, tile_rows: u32, slots: u32 }
@group(0) @binding(0) var<uniform> params: Params;
{{ input("indices", "i32") }}

// The group, and the row, of a pair that chose none.
const ABSENT = 0xffffffffu;

// Indices may be the caller's, and so garbage.
fn group_of(pair: u32) -> u32 {
    let index = load_indices(indices_row(pair / params.k) + pair % params.k);
    return bitcast<u32>(clamp(index, select(0, -1, ALLOWS_ABSENT), i32(params.groups) - 1));
}
