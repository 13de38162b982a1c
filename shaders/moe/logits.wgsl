// logits[token, expert] = x[token] · w_router[expert], in f32.
// x is [tokens, d] and w_router is [experts, d]. A workgroup owns one tile of the logits.
// With split-K, each split sums `terms` of d into rows of its own, which sum_splits.wgsl adds up.

#include "lib/gemm.wgsl"
#include "moe/narrow_tokens.wgsl"

struct Params { tokens: u32, experts: u32, splits: u32, terms: u32 }
@group(0) @binding(0) var<uniform> params: Params;
{{ input("x", "vec2<u32>" if WIDENS_LEFT else "vec4<u32>") }}
{{ input("w_router") }}
{{ output("logits", "vec4<f32>") }}

struct Tile { rows: u32, cols: u32, k: u32, row: u32, col: u32, split: u32 }

fn left_row_offset(tile: Tile, row: u32) -> u32 { return x_row(tile.row + row); }
fn left_k_offset(tile: Tile, k: u32) -> u32 { return (tile.split * params.terms + k) / PER_CHUNK; }
fn right_col_offset(tile: Tile, col: u32) -> u32 { return w_router_row(tile.col + col); }
fn right_k_offset(tile: Tile, k: u32) -> u32 { return left_k_offset(tile, k); }

#if WIDENS_LEFT
// Half a chunk of x makes a whole one of f32.
fn load_left(tile: Tile, address: u32) -> vec4<u32> { return vec4(load_x(address), 0u, 0u); }
fn widen_left(raw: vec4<u32>) -> vec4<u32> { return bitcast<vec4<u32>>(widen(raw.xy)); }
#else
fn load_left(tile: Tile, address: u32) -> vec4<u32> { return load_x(address); }
#endif
fn load_right(tile: Tile, address: u32) -> vec4<u32> { return load_w_router(address); }

fn store_result(tile: Tile, row: u32, col: u32, values: Values) {
    write_logits(logits_row(tile.split * params.tokens + tile.row + row), tile.col + col, params.experts, values);
}

fn compute_tile(workgroup: vec3<u32>) {
    let at = tile_in_matrix(workgroup_index(workgroup) / params.splits, params.tokens, params.experts);
    multiply(Tile(at.rows, at.cols, params.terms, at.row, at.col, workgroup_index(workgroup) % params.splits));
}
