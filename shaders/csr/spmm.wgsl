// c[z, i] = Σ values[z, e] · b[z, index of e], over the entries e of line i: a row, or when transposed a column.
//
// values is [Z, nnz], b is [Z, N, K] and c is [Z, lines, K]. A team owns a strip of columns of one segment of a
// line, eight columns a lane. The segments of a longer line go to `partials`, [Z, slots, K] in f32.
// All segments of one strip run before the next, so that its part of b stays in the cache.

struct Params { teams: u32, segments: u32, strips: u32, lines: u32, slots: u32, n: u32, k: u32 }
@group(0) @binding(0) var<uniform> params: Params;
// (first entry, entries, line or slot)
{{ input("segments") }}
{{ input("indices", "u32") }}
#if transposed
{{ input("entries", "u32") }}
#endif
{{ input("values") }}
{{ input("b") }}
{{ output("c") }}
#if split
{{ output("partials", "vec4<f32>") }}
#endif

#set reductions = []
#include "common/team.wgsl"

fn term(z: u32, place: u32, col: u32) -> Values {
    let value = values_element(values_row(z), {{ "load_entries(place)" if transposed else "place" }});
    let row = b_row(z * params.n + load_indices(place));
    return value * read_b(row + col / PER_CHUNK, 0u, {{ "params.k - col" if ragged else "8u" }});
}

@compute @workgroup_size(THREADS)
fn main(invocation: Invocation) {
    let team = team_index(invocation);
    let z = team / params.segments / params.strips;
    let col = (team / params.segments % params.strips * LANES + thread_index(invocation) % LANES) * 8u;
    if team >= params.teams || col >= params.k { return; }
    let segment = load_segments(team % params.segments);
    let end = segment.x + segment.y;

    var sums = Values();
    var place = segment.x;
    #if unrolled
    // Four loads are in flight at a time.
    for (; place + 4u <= end; place += 4u) {
        #for i in range(4)
        sums += term(z, place + {{ i }}u, col);
        #endfor
    }
    #endif
    for (; place < end; place++) { sums += term(z, place, col); }

    #if split
    if segment.z >= params.lines {
        write_partials(partials_row(z * params.slots + segment.z - params.lines), col, params.k, sums);
        return;
    }
    #endif
    write_c(c_row(z * params.lines + segment.z), col, params.k, sums);
}
