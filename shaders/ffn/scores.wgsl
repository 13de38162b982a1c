// scores[token, part] = Σ |silu(x[token] · w_gate[sample])| over up to eight samples of one group.
// x is [tokens, d] and w_gate is [F, d]. A group's samples fill SLOTS columns of the product, which is a power of two up
// to 8 or a multiple of 8. A workgroup owns one tile of the product.

#include "lib/gemm.wgsl"
#include "lib/silu.wgsl"

struct Params { tokens: u32, d: u32, cols: u32, group_size: u32, samples: u32 }
@group(0) @binding(0) var<uniform> params: Params;
{{ input("x") }}
{{ input("w_gate") }}
{{ output("scores", "f32") }}

const PART_SLOTS = min(SLOTS, 8u);
const_assert 8u % PART_SLOTS == 0u && SLOTS % PART_SLOTS == 0u;

struct Tile { rows: u32, cols: u32, k: u32, row: u32, col: u32 }

fn left_row_offset(tile: Tile, row: u32) -> u32 { return x_row(tile.row + row); }
fn left_k_offset(tile: Tile, k: u32) -> u32 { return k / PER_CHUNK; }
fn right_k_offset(tile: Tile, k: u32) -> u32 { return k / PER_CHUNK; }

fn right_col_offset(tile: Tile, col: u32) -> u32 {
    let sample = min((tile.col + col) % SLOTS, params.samples - 1u);
    // sample * group_size / samples, without overflow.
    let within = sample * (params.group_size / params.samples) + sample * (params.group_size % params.samples) / params.samples;
    return w_gate_row((tile.col + col) / SLOTS * params.group_size + within);
}

fn load_left(tile: Tile, address: u32) -> vec4<u32> { return load_x(address); }
fn load_right(tile: Tile, address: u32) -> vec4<u32> { return load_w_gate(address); }

fn sizes_from(first: u32, gate: vec4<f32>) -> vec4<f32> {
    let is_sample = (first + vec4(0u, 1u, 2u, 3u)) % SLOTS < vec4(params.samples);
    return select(vec4(0.0), abs(silu(gate)), is_sample | vec4(!HAS_SPARE_SLOTS));
}

fn store_result(tile: Tile, row: u32, col: u32, gate: Values) {
    let first = tile.col + col;
    let sizes = Values(sizes_from(first, gate[0]), sizes_from(first + 4u, gate[1]));
    @unroll for (var start = 0u; start < 8u; start += PART_SLOTS) {
        var sum = sizes[start / 4u][start % 4u];
        @unroll for (var i = 0u; i < PART_SLOTS - 1u; i++) { sum += sizes[(start + i + 1u) / 4u][(start + i + 1u) % 4u]; }
        if first + start < params.cols { store_scores(scores_row(tile.row + row) + (first + start) / PART_SLOTS, sum); }
    }
}

fn compute_tile(workgroup: vec3<u32>) {
    let at = tile_in_matrix(workgroup_index(workgroup), params.tokens, params.cols);
    multiply(Tile(at.rows, at.cols, params.d, at.row, at.col));
}
