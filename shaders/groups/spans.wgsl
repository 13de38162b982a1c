// Turns sizes [groups], and offsets [groups] if any, into spans of rows that lie within 0..rows whatever the inputs hold.
//
// spans[g] = (start, end, start among the slabs, 0) for each group, then the spans that no group owns:
// with offsets one before each group, and always one after the last. One workgroup does it all.

#include "lib/scan.wgsl"

struct Params { groups: u32, rows: u32, slab_rows: u32 }
@group(0) @binding(0) var<uniform> params: Params;
{{ input("sizes", "i32") }}
{{ input("offsets", "i32") if HAS_OFFSETS }}
{{ output("spans") }}

fn within_rows(value: i32) -> u32 { return min(u32(max(value, 0)), params.rows); }
fn size_of(group: u32) -> u32 { return within_rows(load_sizes(sizes_row(0u) + group)); }
#if HAS_OFFSETS
fn start_of(group: u32) -> u32 { return within_rows(load_offsets(offsets_row(0u) + group)); }
#else
fn start_of(group: u32) -> u32 { return 0u; }
#endif
fn end_of(group: u32) -> u32 { return min(start_of(group) + size_of(group), params.rows); }

@compute @workgroup_size(THREADS)
fn main(@builtin(local_invocation_index) thread: u32) {
    var packed_rows = 0u;
    var slab_rows = 0u;
    for (var first = 0u; first < params.groups; first += THREADS) {
        let group = first + thread;
        var size = 0u;
        if group < params.groups { size = size_of(group); }
        var slab_start = 0u;
        if ROWS_PER_SLAB > 0u {
            scan(thread, min(div_ceil(size, ROWS_PER_SLAB) * ROWS_PER_SLAB, MOST));
            slab_start = min(slab_rows + total_before(thread), params.slab_rows);
            slab_rows = min(slab_rows + total_through(THREADS - 1u), params.slab_rows);
        }
        if !HAS_OFFSETS {
            scan(thread, size);
            let start = min(packed_rows + total_before(thread), params.rows);
            if group < params.groups { store_spans(spans_row(group), vec4(start, min(start + size, params.rows), slab_start, 0u)); }
            packed_rows = min(packed_rows + total_through(THREADS - 1u), params.rows);
        } else if group < params.groups {
            let start = start_of(group);
            var gap_start = 0u;
            if group > 0u { gap_start = min(end_of(group - 1u), start); }
            store_spans(spans_row(group), vec4(start, end_of(group), slab_start, 0u));
            store_spans(spans_row(params.groups + group), vec4(gap_start, start, 0u, 0u));
        }
    }
    if thread == 0u {
        if HAS_OFFSETS && params.groups > 0u { packed_rows = end_of(params.groups - 1u); }
        store_spans(spans_row(spans_rows() - 1u), vec4(packed_rows, params.rows, 0u, 0u));
    }
}
