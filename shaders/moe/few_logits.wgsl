// For a few tokens: logits[token, expert] = x[token] . w_router[expert], in f32.
// x is [tokens, d] and w_router [experts, d]. A workgroup owns TILE_ROWS experts of one token.

struct Params { tokens: u32, d: u32, experts: u32, first_group: u32, group_rows: u32 }
@group(0) @binding(0) var<uniform> params: Params;
{{ input("x") }}
{{ output("logits", "f32") }}

#include "lib/matvec.wgsl"
#include "moe/narrow_tokens.wgsl"

fn vector_values(range: RowRange, col: u32, end: u32, by_sub_blocks: bool) -> Values {
    if !HAS_NARROW_TOKENS { return read_x(range.vector_at, col, end); }
    let chunk = load_x(range.vector_at + col / 8u);
    return keep_first(Values(widen(chunk.xy), widen(chunk.zw)), end - col);
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    if workgroup_index(id) >= workgroup_count() { return; }
    let token = workgroup_index(id) % params.tokens;
    let first_row = workgroup_index(id) / params.tokens * TILE_ROWS;
    let range = RowRange(0u, first_row + thread / TEAM_SIZE * ROWS, params.experts, params.d, 0u, params.d, x_row(token));
    share_sums(router_sums(range, thread % TEAM_SIZE), thread / TEAM_SIZE, thread % TEAM_SIZE);
    if thread < TILE_ROWS && first_row + thread < params.experts {
        store_logits(logits_row(token) + first_row + thread, row_total(0u, thread));
    }
}
