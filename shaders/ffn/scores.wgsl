// scores[token, part] = the sum of |silu(x[token] . w_gate[sample])| over up to eight samples of one group.
// A group's samples fill SLOTS columns of the product: a power of two up to 8, or a multiple of 8.
// A workgroup owns one tile.

#include "lib/silu.wgsl"

struct Params { tokens: u32, d: u32, cols: u32, group_size: u32, samples: u32 }
@group(0) @binding(0) var<uniform> params: Params;
{{ input("x") }}
{{ input("w_gate") }}
{{ output("scores", "f32") }}

const SLOTS = {{ slots }}u;
#set per_part = [slots, 8] | min

struct Tile { rows: u32, cols: u32, depth: u32, row: u32, col: u32 }

fn left_mn_offset(tile: Tile, line: u32) -> u32 { return x_row(tile.row + line); }
fn left_k_offset(tile: Tile, k: u32) -> u32 { return k / PER_CHUNK; }
fn right_k_offset(tile: Tile, k: u32) -> u32 { return k / PER_CHUNK; }

fn right_mn_offset(tile: Tile, line: u32) -> u32 {
    let sample = min((tile.col + line) % SLOTS, params.samples - 1u);
    // sample * group_size / samples, without overflow.
    let within = sample * (params.group_size / params.samples) + sample * (params.group_size % params.samples) / params.samples;
    return w_gate_row((tile.col + line) / SLOTS * params.group_size + within);
}

fn fetch_left(tile: Tile, address: u32) -> vec4<u32> { return load_x(address); }
fn fetch_right(tile: Tile, address: u32) -> vec4<u32> { return load_w_gate(address); }

fn store_result(tile: Tile, row: u32, col: u32, a: Values) {
    let first = tile.col + col;
    #for half in range(2)
    var size{{ half }} = abs(silu(a[{{ half }}]));
    #if has_spare_slots
    size{{ half }} = select(vec4(0.0), size{{ half }}, (first + {{ 4 * half }}u + vec4(0u, 1u, 2u, 3u)) % SLOTS < vec4(params.samples));
    #endif
    #endfor
    #for start in range(0, 8, per_part)
    if first + {{ start }}u < params.cols {
        let sum = {% for i in range(start, start + per_part) %}{{ " + " if i > start else "" }}size{{ i // 4 }}[{{ i % 4 }}]{% endfor %};
        store_scores(scores_row(tile.row + row) + (first + {{ start }}u) / {{ per_part }}u, sum);
    }
    #endfor
}

#include "gemm/multiply.wgsl"
#include "gemm/bands.wgsl"

fn run(index: u32, thread: Thread) {
    let at = row_tile_at(0u, corner_in_matrix(index, params.tokens, params.cols), params.tokens, params.cols);
    multiply(Tile(at.rows, at.cols, params.d, at.row, at.col), thread);
}
