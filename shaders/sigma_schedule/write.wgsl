// sigmas = the M values of σ that differ from the one before, timesteps = 1 − σ for all but the last,
// and evals[0] = M − 1. sigmas is f32 [capacity] and timesteps f32 [capacity − 1]; their rest is zero.
// A workgroup owns one tile of the grid. It computes σ again, which is cheaper than storing it.

#include "sigma_schedule/grid.wgsl"
{{ input("counts", "u32") }}
{{ output("sigmas", "u32") }}
{{ output("timesteps", "u32") }}
{{ output("evals", "u32") }}

// Stores point `index` of the grid, which has `rank` kept ones before it.
fn store_point(index: u32, rank: u32, value: u32, kept: bool) {
    if index >= params.capacity { return; }
    if kept {
        store_sigmas(sigmas_row(0u) + rank, value);
        // The last σ is the only zero, so it is always kept.
        if index + 1u == params.steps {
            store_evals(evals_row(0u), rank);
        } else {
            store_timesteps(timesteps_row(0u) + rank, add(ONE, value ^ SIGN));
        }
    } else {
        // Each dropped point clears one place, from the end backwards.
        let place = params.capacity - 1u - (index - rank);
        store_sigmas(sigmas_row(0u) + place, 0u);
        store_timesteps(timesteps_row(0u) + place - 1u, 0u);
    }
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let tile = workgroup_index(group);
    if tile >= workgroup_count() { return; }
    var in_earlier_tiles = 0u;
    for (var earlier = thread; earlier < tile; earlier += THREADS) {
        in_earlier_tiles += load_counts(counts_row(0u) + earlier);
    }
    let first = 4u * (tile * THREADS + thread);
    let four = four_from(first);
    let sums = scan(thread, vec2(four.count, in_earlier_tiles));
    var rank = sums.all.y + sums.before.x;
    @unroll for (var i = 0u; i < 4u; i++) {
        store_point(first + i, rank, four.values[i], four.kept[i]);
        rank += u32(four.kept[i]);
    }
}
