// One pass of a merge sort of each token's groups, best first; a tie goes to the lower group. For any k among
// many groups. It merges the sorted runs of `length` groups in pairs, and keeps the k best of each pair.
//
// A row of `runs` or `merged` has a (key, group) for each group, of which a run fills its first k. The first pass
// reads the scores instead, and the last writes `indices`. A thread owns one entry, and finds its new place.

#include "routing/key.wgsl"
#include "routing/keys.wgsl"
{{ input("runs", "vec2<u32>") }}
{{ output("merged", "vec2<u32>") }}

fn entry_at(token: u32, place: u32) -> vec2<u32> {
    if params.length == 1u { return vec2(four_keys(token, place / 4u * 4u)[place % 4u], place); }
    return load_runs(runs_row(token) + place);
}

// The entries of the run that starts at `first`; none past the last group.
fn run_entries(first: u32) -> u32 { return min(min(params.length, params.k), params.groups - min(first, params.groups)); }

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let kept = min(params.length, params.k);
    let token_entries = div_ceil(params.groups, params.length) * kept;
    let index = workgroup_index(id) * THREADS + thread;
    let token = index / token_entries;
    let first = index % token_entries / kept * params.length;
    let place = index % kept;
    if token >= params.tokens || place >= run_entries(first) { return; }
    let entry = entry_at(token, first + place);

    // Bisects for the entries of the other run that beat this one. An earlier run wins a tie.
    let other = first ^ params.length;
    var better = 0u;
    var end = run_entries(other);
    while better < end {
        let middle = (better + end) / 2u;
        if entry_at(token, other + middle).x > entry.x - u32(other < first) { better = middle + 1u; } else { end = middle; }
    }
    let rank = place + better;
    if rank >= params.k { return; }
    if 2u * params.length >= params.groups {
        store_indices(indices_row(token) + rank, i32(entry.y));
    } else {
        store_merged(merged_row(token) + min(first, other) + rank, entry);
    }
}
