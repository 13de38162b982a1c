// The whole stable sort of a few pairs, in one dispatch. A pair's key is its group and then its number, and its row
// is the count of smaller keys. A thread owns one pair, and every workgroup holds all keys.
//
// The last workgroup gives each group's span instead, and after those the span of no group. It also lists the groups'
// row tiles as groups/map_tiles.wgsl would, which saves that dispatch.

#include "lib/scan.wgsl"
#include "routing/pairs.wgsl"

{{ output("ranks", "u32") }}
{{ output("order", "u32") }}
{{ output("spans") }}
{{ output("tiles") }}

const_assert MOST_PAIRS % THREADS == 0u && MOST_PAIRS <= 4u * THREADS;
var<workgroup> keys: array<vec4<u32>, MOST_PAIRS / 4u>;

fn key_of(pair: u32) -> u32 {
    let group = group_of(min(pair, params.pairs - 1u));
    return select(min(group, params.groups) * MOST_PAIRS + pair, 0xffffffffu, pair >= params.pairs);
}

fn count(four: vec4<u32>) -> u32 { return four.x + four.y + four.z + four.w; }

// There are no more groups than MOST_PAIRS.
var<workgroup> sizes: array<atomic<u32>, MOST_PAIRS>;

fn list_groups(thread: u32) {
    for (var pair = thread; pair < params.pairs; pair += THREADS) {
        let group = keys[pair / 4u][pair % 4u] / MOST_PAIRS;
        if group < params.groups { atomicAdd(&sizes[group], 1u); }
    }
    workgroupBarrier();
    // One word counts both: rows in its low half, and tiles in its high one.
    var earlier = 0u;
    for (var first = 0u; first < params.groups; first += THREADS) {
        let group = first + thread;
        let size = atomicLoad(&sizes[group]);
        let tiles = div_ceil(size, params.tile_rows);
        scan(thread, size | (tiles << 16u));
        let before = earlier + total_before(thread);
        let row = before & 0xffffu;
        if group < params.groups { store_spans(spans_row(group), vec4(row, row + size, 0u, 0u)); }
        // A stride that the compiler cannot know keeps these loops rolled. The kernel runs from a cold instruction cache.
        for (var tile = 0u; tile < tiles; tile += 1u + hidden_zero()) {
            let together = tile - tile % SWIZZLE;
            store_tiles(tiles_row((before >> 16u) + tile), vec4(group, row + together * params.tile_rows, row + size, (before >> 16u) + together));
        }
        earlier += total_through(THREADS - 1u);
    }
    if thread == 0u { store_spans(spans_row(params.groups), vec4(earlier & 0xffffu, params.pairs, 0u, 0u)); }
    for (var slot = (earlier >> 16u) + thread; slot < params.slots; slot += THREADS + hidden_zero()) { store_tiles(tiles_row(slot), vec4(0u)); }
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let vec4s = div_ceil(params.pairs, 16u) * 4u;
    if thread < vec4s { keys[thread] = vec4(key_of(4u * thread), key_of(4u * thread + 1u), key_of(4u * thread + 2u), key_of(4u * thread + 3u)); }
    @unroll for (var first = 0u; first < MOST_PAIRS; first += THREADS) { atomicStore(&sizes[first + thread], 0u); }
    workgroupBarrier();
    if workgroup_index(id) + 1u == workgroup_count() {
        list_groups(thread);
        return;
    }
    let pair = workgroup_index(id) * THREADS + thread;
    if pair >= params.pairs { return; }
    let key = keys[pair / 4u][pair % 4u];
    var below = vec4(0u);
    for (var first = 0u; first < vec4s; first += 4u + hidden_zero()) {
        @unroll for (var i = 0u; i < 4u; i++) { below += vec4<u32>(keys[first + i] < vec4(key)); }
    }
    store_order(count(below), pair);
    store_ranks(pair, select(count(below), ABSENT, key / MOST_PAIRS == params.groups));
}
