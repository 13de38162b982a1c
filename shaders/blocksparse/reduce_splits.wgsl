// c = Σ partials[split], in the order of the splits.
// partials is [SPLITS, Z, nnz, block, block] in f32, and c is [Z, nnz, block, block]. A thread owns eight elements.

struct Params { block: u32 }
@group(0) @binding(0) var<uniform> params: Params;
{{ input("partials", "vec4<f32>") }}
{{ output("c") }}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let index = workgroup_index(id) * THREADS + thread;
    let row = index / (params.block / 8u);
    let col = index % (params.block / 8u) * 8u;
    if row >= c_rows() { return; }
    var sums = Values();
    @unroll for (var split = 0u; split < SPLITS; split++) { sums += read_partials(partials_row(split * c_rows() + row) + col / 4u, 0u, 8u); }
    write_c(c_row(row), col, params.block, sums);
}
