// Cuts spans into row tiles, and lists them: tiles[slot] = (span, first row of the tile's band, the span's
// end, first slot of the band). Slots past the last tile are zero. first_slots[span] is the slot of the
// span's first tile. The counters, from which persistent kernels draw their tiles, are reset.
//
// Spans are visited in steps of `stride`, which mixes large groups, bound by arithmetic, with small ones,
// bound by memory. A thread owns one slot; every workgroup counts all tiles for itself.

#include "groups/running_total.wgsl"

struct Params { stride: u32, tile_rows: u32, band: u32, slots: u32 }
@group(0) @binding(0) var<uniform> params: Params;
{{ input("spans") }}
{{ output("tiles") }}
{{ output("first_slots", "u32") }}
{{ output("counters", "u32") }}

fn span_at(visit: u32) -> u32 { return visit * params.stride % spans_rows(); }

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let slot = group_index(group) * THREADS + thread;
    var entry = vec4(0u);
    var earlier_tiles = 0u;
    for (var first = 0u; first < spans_rows(); first += THREADS) {
        var count = 0u;
        if first + thread < spans_rows() {
            let span = load_spans(spans_row(span_at(first + thread)));
            count = div_ceil(span.y - span.x, params.tile_rows);
        }
        run_totals(thread, count);
        if group_index(group) == 0u && first + thread < spans_rows() {
            store_first_slots(span_at(first + thread), earlier_tiles + total_before(thread));
        }
        if slot >= earlier_tiles && slot - earlier_tiles < total_through(THREADS - 1u) {
            // Finds the first thread whose total passes this slot.
            var owner = 0u;
            #for level in range(7, -1, -1)
            if total_through(owner + {{ 2 ** level - 1 }}u) <= slot - earlier_tiles { owner += {{ 2 ** level }}u; }
            #endfor
            let index = span_at(first + owner);
            let span = load_spans(spans_row(index));
            let tile = slot - earlier_tiles - total_before(owner);
            let in_band = tile % params.band;
            entry = vec4(index, span.x + (tile - in_band) * params.tile_rows, span.y, slot - in_band);
        }
        earlier_tiles = min(earlier_tiles + total_through(THREADS - 1u), MOST);
    }
    if slot < params.slots { store_tiles(tiles_row(slot), entry); }
    if slot < spans_rows() { store_counters(slot, 0u); }
}
