// One weight's gradient: the sum of its group's slices, in order, and of the earlier chunks of tokens.
// Those wait in `totals`, f32; the last chunk writes `gradient`. Both are [F, D], or transposed [D, F].
// A thread owns eight neighbours in a row of the gradient.

struct Params {
    f: u32,
    d: u32,
    width: u32,
    // The rows of `sums` in one slice, and the first that belongs to this weight.
    lines: u32,
    first_line: u32,
    rows: u32,
    slice_rows: u32,
    continues: u32,
    is_last: u32,
}
@group(0) @binding(0) var<uniform> params: Params;
{{ input("sums", "vec4<f32>") }}
{{ output("totals", "vec4<f32>") }}
{{ output("gradient") }}
#if choices
{{ input("spans") }}
{{ input("first_slots", "u32") }}
#endif

// The first row of `sums` that holds a neuron's share, and how many slices do.
fn slices_of(neuron: u32) -> vec2<u32> {
    let line = params.first_line + neuron % params.width;
    #if choices
    let span = load_spans(spans_row(neuron / params.width));
    return vec2(load_first_slots(neuron / params.width) * params.lines + line, div_ceil(span.y - span.x, params.slice_rows));
    #else
    return vec2(line, div_ceil(params.rows, params.slice_rows));
    #endif
}

@compute @workgroup_size(256)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let index = group_index(id) * 256u + thread;
    var total = Values();
    #if transposed
    // Neighbouring threads take neighbouring rows, which are neighbouring columns of `sums`.
    let cols = params.f;
    let row = index % params.d;
    let col = index / params.d * 8u;
    if col >= cols { return; }
    let last = min(7u, cols - 1u - col);
    #for i in range(8)
    let slices{{ i }} = slices_of(col + min({{ i }}u, last));
    #endfor
    var most = 0u;
    #for i in range(8)
    most = max(most, slices{{ i }}.y);
    #endfor
    for (var slice = 0u; slice < most; slice++) {
        #for i in range(8)
        if slice < slices{{ i }}.y { total[{{ i // 4 }}][{{ i % 4 }}] += sums_element(sums_row(slices{{ i }}.x + slice * params.lines), row); }
        #endfor
    }
    #else
    let cols = params.d;
    let row = index / div_ceil(cols, 8u);
    let col = index % div_ceil(cols, 8u) * 8u;
    if row >= params.f { return; }
    let slices = slices_of(row);
    for (var slice = 0u; slice < slices.y; slice++) {
        total += read_sums(sums_row(slices.x + slice * params.lines), col, cols);
    }
    #endif

    if params.continues != 0u { total += read_totals(totals_row(row), col, cols); }
    if params.is_last != 0u {
        write_gradient(gradient_row(row), col, cols, total);
    } else {
        write_totals(totals_row(row), col, cols, total);
    }
}
