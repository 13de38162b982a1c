// For a few tokens: logits[token, expert] = x[token] . w_router[expert], in f32.
// A workgroup owns TEAMS * ROWS experts of one token.

struct Params { tokens: u32, d: u32, experts: u32, first_group: u32, group_rows: u32 }
@group(0) @binding(0) var<uniform> params: Params;
{{ input("x") }}
{{ output("logits", "f32") }}

#if narrow_tokens
#include "moe/narrow_tokens.wgsl"

fn routed_vector(range: RowRange, col: u32, end: u32) -> Values {
    let chunk = load_x(range.vector_at + col / 8u);
    return keep_first(Values(widen(chunk.xy), widen(chunk.zw)), end - col);
}
#else
fn routed_vector(range: RowRange, col: u32, end: u32) -> Values { return read_x(range.vector_at, col, end); }
#endif

#set is_brief = true
#include "moe/row_sums.wgsl"
#include "moe/shares.wgsl"

@compute @workgroup_size(LANES * TEAMS)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    if group_index(id) >= group_count() { return; }
    let token = group_index(id) % params.tokens;
    let first_row = group_index(id) / params.tokens * TEAMS * ROWS;
    let range = RowRange(0u, first_row + thread / LANES * ROWS, params.experts, params.d, 0u, params.d, x_row(token));
    put_shares(routed_sums(range, thread % LANES), thread / LANES, thread % LANES);
    if thread < TEAMS * ROWS && first_row + thread < params.experts {
        store_logits(logits_row(token) + first_row + thread, row_total(0u, thread));
    }
}
