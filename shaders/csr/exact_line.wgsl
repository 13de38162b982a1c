// Eight columns of one line of c = S · b, summed by one thread over that line's entries alone.
// The kernel supplies b, `values` as f16, params.n and params.k.

#include "lib/promote.wgsl"
{{ input("starts", "u32") }}
{{ input("indices", "u32") }}
#if IS_TRANSPOSED
{{ input("entries", "u32") }}
#else
fn load_entries(place: u32) -> u32 { return place; }
#endif

// `place` is the line and the first column.
fn exact_sums(z: u32, place: vec2<u32>) -> Values {
    var sums = Values();
    var totals = Values();
    for (var at = load_starts(place.x); at < load_starts(place.x + 1u); at++) {
        if is_promotion_due(at) { sums = promote_values(&totals, sums); }
        let value = unpack_pair(bitcast<u32>(vec2(load_values(values_row(z) + load_entries(at))))).x;
        sums += value * read_b(b_row(z * params.n + load_indices(at)), place.y, params.k);
    }
    return keep_first(sums + totals, params.k - place.y);
}
