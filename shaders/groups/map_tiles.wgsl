// Cuts spans into row tiles, and lists them. The tile swizzle takes `swizzle` row tiles of a span together, so
// tiles[slot] = (span, first row of those tiles, the span's end, their first slot). Slots past the last tile are zero.
// first_slots[span] is the slot of the span's first tile. The counters, from which persistent kernels draw tiles, are reset.
//
// Spans are visited in steps of `stride`, which mixes large groups, bound by arithmetic, with small ones,
// bound by memory. Every workgroup counts all tiles for itself, and they share the writing of the slots.

#include "lib/scan.wgsl"

struct Params { stride: u32, tile_rows: u32, swizzle: u32, slots: u32 }
@group(0) @binding(0) var<uniform> params: Params;
{{ input("spans") }}
{{ output("tiles") }}
{{ output("first_slots", "u32") }}
{{ output("counters", "u32") }}

fn span_at(visit: u32) -> u32 { return visit * params.stride % spans_rows(); }

// The entry of `slot`, which is tile `number` of the spans that were just counted, from visit `first` on.
fn entry_of(slot: u32, number: u32, first: u32) -> vec4<u32> {
    // Finds the first thread whose total passes this tile.
    var owner = 0u;
    @unroll for (var level = 0u; level < LEVELS; level++) {
        let step = THREADS >> (level + 1u);
        if total_through(owner + (step - 1u)) <= number { owner += step; }
    }
    let index = span_at(first + owner);
    let span = load_spans(spans_row(index));
    let tile = number - total_before(owner);
    let in_swizzle = tile % params.swizzle;
    return vec4(index, span.x + (tile - in_swizzle) * params.tile_rows, span.y, slot - in_swizzle);
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    if workgroup_index(id) >= workgroup_count() { return; }
    // This thread's next slot.
    var slot = workgroup_index(id) * THREADS + thread;
    var earlier_tiles = 0u;
    for (var first = 0u; first < spans_rows(); first += THREADS) {
        var count = 0u;
        if first + thread < spans_rows() {
            let span = load_spans(spans_row(span_at(first + thread)));
            count = div_ceil(span.y - span.x, params.tile_rows);
        }
        scan(thread, count);
        if workgroup_index(id) == 0u && first + thread < spans_rows() {
            store_first_slots(span_at(first + thread), earlier_tiles + total_before(thread));
            store_counters(first + thread, 0u);
        }
        let end = min(earlier_tiles + total_through(THREADS - 1u), MOST);
        for (; slot < min(end, params.slots); slot += workgroup_count() * THREADS) {
            store_tiles(tiles_row(slot), entry_of(slot, slot - earlier_tiles, first));
        }
        earlier_tiles = end;
    }
    for (; slot < params.slots; slot += workgroup_count() * THREADS) { store_tiles(tiles_row(slot), vec4(0u)); }
}
