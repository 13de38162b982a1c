// logits[token, expert] = x[token] . w_router[expert], in f32. A workgroup owns one tile.

struct Params { tokens: u32, d: u32, experts: u32 }
@group(0) @binding(0) var<uniform> params: Params;
{{ input("x", "vec2<u32>" if HAS_NARROW_TOKENS else "vec4<u32>") }}
{{ input("w_router") }}
{{ output("logits", "vec4<f32>") }}

struct Tile { rows: u32, cols: u32, depth: u32, row: u32, col: u32 }

fn left_mn_offset(tile: Tile, line: u32) -> u32 { return x_row(tile.row + line); }
fn left_k_offset(tile: Tile, k: u32) -> u32 { return k / PER_CHUNK; }
fn right_mn_offset(tile: Tile, line: u32) -> u32 { return w_router_row(tile.col + line); }
fn right_k_offset(tile: Tile, k: u32) -> u32 { return k / PER_CHUNK; }

#if HAS_NARROW_TOKENS
const HAS_BF16_TOKENS = {{ HAS_BF16_TOKENS | lower }};
#include "moe/narrow_tokens.wgsl"

fn fetch_left(tile: Tile, address: u32) -> vec4<u32> { return vec4(load_x(address), 0u, 0u); }
fn widen_left(raw: vec4<u32>) -> vec4<u32> { return bitcast<vec4<u32>>(widen(raw.xy)); }
#else
fn fetch_left(tile: Tile, address: u32) -> vec4<u32> { return load_x(address); }
#endif
fn fetch_right(tile: Tile, address: u32) -> vec4<u32> { return load_w_router(address); }

fn store_result(tile: Tile, row: u32, col: u32, values: Values) {
    write_logits(logits_row(tile.row + row), tile.col + col, params.experts, values);
}

#include "gemm/multiply.wgsl"
#include "gemm/bands.wgsl"

fn run(index: u32, thread: Thread) {
    let at = row_tile_at(0u, corner_in_matrix(index, params.tokens, params.experts), params.tokens, params.experts);
    multiply(Tile(at.rows, at.cols, params.d, at.row, at.col), thread);
}
