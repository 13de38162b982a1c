// drel[z, h, m, L − 1 − m + n] = y·(dy − means[z, h, m]) where (m, n) is stored, and zero elsewhere.
//
// y and dy are [Z, nnz, BLOCK, BLOCK], and drel is [Z, H, rows, L]. A thread owns eight elements of drel
// and looks their entries up, since two blocks can meet within one of its words.

const NOT_STORED = 0xffffffffu;

struct Params { vectors: u32, rel_width: u32, all_lines: u32, head_lines: u32, stored: u32 }
@group(0) @binding(0) var<uniform> params: Params;
{{ input("starts", "u32") }}
{{ input("columns", "u32") }}
{{ input("means", "f32") }}
{{ input("y") }}
{{ input("dy") }}
{{ output("drel") }}

// The number of the block that holds column n, by bisection of its block row.
fn find_block(line: u32, n: u32) -> u32 {
    var low = load_starts(line);
    var high = load_starts(line + 1u);
    while low < high {
        let middle = (low + high) / 2u;
        let column = load_columns(middle);
        if column == n / BLOCK { return middle; }
        if column < n / BLOCK { low = middle + 1u; } else { high = middle; }
    }
    return NOT_STORED;
}

fn entry_gradient(row: u32, block: u32, n: u32) -> f32 {
    if block == NOT_STORED { return 0.0; }
    let sparse = (row / BLOCK / params.all_lines * params.stored + block) * BLOCK + row % BLOCK;
    return y_element(y_row(sparse), n % BLOCK) * (dy_element(dy_row(sparse), n % BLOCK) - load_means(row));
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let index = workgroup_index(group) * THREADS + thread;
    if index >= params.vectors { return; }
    let row_vectors = div_ceil(params.rel_width, 8u);
    let row = index / row_vectors;
    let col = index % row_vectors * 8u;
    let line = row / BLOCK % params.all_lines;
    let m = line % params.head_lines * BLOCK + row % BLOCK;
    // A column below zero wraps round to one that no block holds.
    let n = col + m + 1u - params.rel_width;
    let first = find_block(line, n);
    let last = find_block(line, n + 7u);
    var gradients: Values;
    @unroll for (var i = 0u; i < 8u; i++) {
        gradients[i / 4u][i % 4u] = entry_gradient(row, select(last, first, (n + i) / BLOCK == n / BLOCK), n + i);
    }
    write_drel(drel_row(row), col, params.rel_width, gradients);
}
