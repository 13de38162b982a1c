// One weight's gradient: the sum of its group's splits, in order, and of the earlier microbatches. Those wait in `totals`,
// in f32, and the last microbatch writes `gradient`. Both are [F, D], or if TRANSPOSED [D, F]. `sums` is the result of
// weight_gradient.wgsl. A thread owns eight neighbours in a row of the gradient.

struct Params {
    f: u32,
    d: u32,
    width: u32,
    // The rows of `sums` in one split, and the first that belongs to this weight.
    neurons: u32,
    first_neuron: u32,
    rows: u32,
    split_rows: u32,
    continues: u32,
    is_last: u32,
}
@group(0) @binding(0) var<uniform> params: Params;
{{ input("sums", "vec4<f32>") }}
{{ output("totals", "vec4<f32>") }}
{{ output("gradient") }}

// The first row of `sums` that holds a neuron's share, and how many splits do.
struct Splits { row: u32, count: u32 }

#if CHOICES
{{ input("spans") }}
{{ input("first_slots", "u32") }}

fn splits_of(neuron: u32) -> Splits {
    let span = load_spans(spans_row(neuron / params.width));
    let row = load_first_slots(neuron / params.width) * params.neurons + params.first_neuron + neuron % params.width;
    return Splits(row, div_ceil(span.y - span.x, params.split_rows));
}
#else
fn splits_of(neuron: u32) -> Splits { return Splits(params.first_neuron + neuron % params.width, div_ceil(params.rows, params.split_rows)); }
#endif

fn sum_in_row(neuron: u32, col: u32) -> Values {
    let splits = splits_of(neuron);
    var total = Values();
    for (var split = 0u; split < splits.count; split++) { total += read_sums(sums_row(splits.row + split * params.neurons), col, params.d); }
    return total;
}

fn sum_in_column(first_neuron: u32, col: u32) -> Values {
    var splits: array<Splits, 8>;
    var most = 0u;
    @unroll for (var i = 0u; i < 8u; i++) {
        splits[i] = splits_of(first_neuron + min(i, params.f - 1u - first_neuron));
        most = max(most, splits[i].count);
    }
    var total = Values();
    for (var split = 0u; split < most; split++) {
        @unroll for (var i = 0u; i < 8u; i++) {
            if split < splits[i].count { total[i / 4u][i % 4u] += sums_element(sums_row(splits[i].row + split * params.neurons), col); }
        }
    }
    return total;
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let index = workgroup_index(id) * THREADS + thread;
    #if TRANSPOSED
    // Neighbouring threads take neighbouring rows, which are neighbouring columns of `sums`.
    let cols = params.f;
    let row = index % params.d;
    let col = index / params.d * 8u;
    if col >= cols { return; }
    var total = sum_in_column(col, row);
    #else
    let cols = params.d;
    let row = index / div_ceil(cols, 8u);
    let col = index % div_ceil(cols, 8u) * 8u;
    if row >= params.f { return; }
    var total = sum_in_row(row, col);
    #endif
    if params.continues != 0u { total += read_totals(totals_row(row), col, cols); }
    if params.is_last != 0u {
        write_gradient(gradient_row(row), col, cols, total);
    } else {
        write_totals(totals_row(row), col, cols, total);
    }
}
