// Copies each group's rows of a [M, k] to the start of its slabs, and zeroes the rest of its last slab.
// A workgroup owns one slab.

struct Params { groups: u32, chunks: u32 }
@group(0) @binding(0) var<uniform> params: Params;
{{ input("a") }}
{{ input("spans") }}
{{ output("slabs") }}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    if workgroup_index(id) >= workgroup_count() { return; }
    let first_row = workgroup_index(id) * ROWS_PER_SLAB;

    // Finds the last group that starts at or before this slab.
    var owner = 0u;
    for (var step = 1u << firstLeadingBit(params.groups); step > 0u; step /= 2u) {
        if owner + step < params.groups && load_spans(spans_row(owner + step)).z <= first_row { owner += step; }
    }
    let span = load_spans(spans_row(owner));
    let first_source = span.x + first_row - span.z;
    if first_source >= span.y { return; }

    for (var index = thread; index < ROWS_PER_SLAB * params.chunks; index += THREADS) {
        let row = index / params.chunks;
        let chunk = index % params.chunks;
        var value = vec4(0u);
        if first_source + row < span.y { value = load_a(a_row(first_source + row) + chunk); }
        store_slabs(slabs_row(first_row + row) + chunk, value);
    }
}
