// c[z, i] = Σ values[z, e] · b[z, index of e], over the entries e of line i: a row, or when transposed a column.
//
// values is [Z, nnz], b is [Z, N, K] and c is [Z, lines, K]. A team owns a strip of columns of one segment of a
// line. The segments of a longer line go to `partials`, [Z, slots, K] in f32. All segments of one strip run before
// the next, so that its part of b stays in the cache.
//
// ACROSS neighbouring lanes cover the strip. Each such slice of the team takes groups of entries in turn.
#set halves = not IS_F32
#set group, chunks = range(gather.group), range(gather.chunks)

const ACROSS = {{ gather.across }}u;
const GROUP = {{ gather.group }}u;
const STRIDE = GROUP * {{ gather.slices }}u;

struct Params { teams: u32, segments: u32, strips: u32, lines: u32, slots: u32, n: u32, k: u32 }
@group(0) @binding(0) var<uniform> params: Params;
// (first entry, entries, line or slot)
{{ input("segments") }}
{{ input("indices", "vec4<u32>" if gather.is_aligned else "u32") }}
#if transposed
{{ input("entries", "u32") }}
#endif
{{ input("values", "vec2<u32>" if gather.is_aligned and halves else "vec4<u32>") }}
{{ input("b") }}
{{ output("c") }}
#if split
{{ output("partials", "vec4<f32>") }}
#endif

fn join_four(left: vec4<f32>, right: vec4<f32>) -> vec4<f32> { return left + right; }
#set reductions, apart = [["four", "vec4<f32>"]], gather.across
#include "common/team.wgsl"
#if PROMOTION_TRIPS
#include "lib/promote.wgsl"
#endif

struct Group {
    #for i in group
    index_{{ i }}: u32, value_{{ i }}: f32,
    #endfor
}

// Places past `last` repeat an earlier entry, or one of the next line.
fn fetch_group(z: u32, first: u32, last: u32) -> Group {
    #if gather.is_aligned
    #for four in range(gather.group // 4)
    let at_{{ four }} = min(first / 4u + {{ four }}u, last / 4u);
    let indices_{{ four }} = load_indices(at_{{ four }});
    let words_{{ four }} = load_values(values_row(z) + at_{{ four }});
    #if halves
    let values_{{ four }}_ = vec4(unpack_pair(words_{{ four }}.x), unpack_pair(words_{{ four }}.y));
    #else
    let values_{{ four }}_ = bitcast<vec4<f32>>(words_{{ four }});
    #endif
    #endfor
    return Group({% for i in group %}indices_{{ i // 4 }}[{{ i % 4 }}], values_{{ i // 4 }}_[{{ i % 4 }}], {% endfor %});
    #else
    return Group(
        #for i in group
        #set place = "min(first + " ~ i ~ "u, last)"
        load_indices({{ place }}), values_element(values_row(z), {{ "load_entries(" ~ place ~ ")" if transposed else place }}),
        #endfor
    );
    #endif
}

fn emit(z: u32, line: u32, chunk: u32, own: Values, thread: u32, exists: bool) {
    let sums = Values(team_four(own[0], thread), {{ "team_four(own[1], thread)" if halves else "vec4(0.0)" }});
    let col = chunk * PER_CHUNK;
    if !exists || thread % LANES >= ACROSS || col >= params.k { return; }
    let kept = {{ "keep_first(sums, params.k - col)" if ragged else "sums" }};
    #if split
    if line >= params.lines {
        let slot = partials_row(z * params.slots + line - params.lines);
        write_partials(slot + col / 4u, 0u, min(params.k - col, PER_CHUNK), kept);
        return;
    }
    #endif
    store_c(c_row(z * params.lines + line) + chunk, pack(kept));
}

@compute @workgroup_size(THREADS)
fn main({{ team_arguments }}) {
    let thread = thread_index(invocation);
    let team = min(team_index(invocation), params.teams - 1u);
    let strip = team / params.segments;
    let z = {{ "strip / params.strips" if is_batched else "0u" }};
    let first_chunk = (strip - z * params.strips) * ACROSS * {{ gather.chunks }}u + thread % ACROSS;
    let segment = load_segments(team - strip * params.segments);
    let end = segment.x + segment.y;
    #for j in chunks
    let column_{{ j }} = b_row(z * params.n) + min(first_chunk + {{ j }}u * ACROSS, (params.k - 1u) / PER_CHUNK);
    var sums_{{ j }} = Values();
    #if PROMOTION_TRIPS
    var totals_{{ j }} = Values();
    #endif
    #endfor

    var first = {{ "segment.x / 4u * 4u" if gather.is_aligned else "segment.x" }} + thread % LANES / ACROSS * GROUP;
    for (; first < end; first += STRIDE) {
        #for j in chunks if PROMOTION_TRIPS
        if (end - first) / STRIDE % {{ PROMOTION_TRIPS }}u == 0u { sums_{{ j }} = promote_values(&totals_{{ j }}, sums_{{ j }}); }
        #endfor
        let group = fetch_group(z, first, end - 1u);
        #if gather.is_aligned or gather.group == 1
        if first >= segment.x && first + GROUP <= end {
            #for i in group
            #for j in chunks
            sums_{{ j }} += group.value_{{ i }} * unpack(load_b(column_{{ j }} + group.index_{{ i }} * b_pitch()));
            #endfor
            #endfor
            continue;
        }
        #endif
        #if gather.group > 1
        // All the loads come first, so that they are in flight together.
        #for i in group
        let is_own_{{ i }} = first + {{ i }}u - segment.x < segment.y;
        #for j in chunks
        var words_{{ i }}_{{ j }} = vec4(0u);
        if is_own_{{ i }} { words_{{ i }}_{{ j }} = load_b(column_{{ j }} + group.index_{{ i }} * b_pitch()); }
        #endfor
        #endfor
        #for i in group
        #for j in chunks
        sums_{{ j }} += select(0.0, group.value_{{ i }}, is_own_{{ i }}) * unpack(words_{{ i }}_{{ j }});
        #endfor
        #endfor
        #endif
    }
    #for j in chunks
    #if PROMOTION_TRIPS
    sums_{{ j }} += totals_{{ j }};
    #endif
    emit(z, segment.z, first_chunk + {{ j }}u * ACROSS, sums_{{ j }}, thread, team_index(invocation) < params.teams);
    #endfor
}
