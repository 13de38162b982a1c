// All that lies between a decoder's projections and its attention: RMSNorm of q and k, a limit, RoPE, and the cache's rows.
// q is [tokens, HEADS, HEAD_SIZE], and elements.wgsl has the other tensors. A token's position is
// lengths[0] − tokens_to_end + token. A team owns one head of one token, and a lane eight of its elements.

struct Params { tokens: u32, tokens_to_end: u32, positions: u32, epsilon: f32, magnitude: f32, clip: f32 }
@group(0) @binding(0) var<uniform> params: Params;
{{ input("lengths", "i32") }}
{{ output("q") }}

#include "lib/team.wgsl"
#include "rope/elements.wgsl"

const_assert HEAD_SIZE <= 8u * TEAM_SIZE;

fn compute(team: u32, lane: u32) {
    // Threads without work repeat some, so that every load comes before the reduction, and then store nothing.
    let token = min(team / ROTATED_HEADS, params.tokens - 1u);
    let head = team % ROTATED_HEADS;
    let col = min(8u * lane, HEAD_SIZE - 8u);
    // A position before the first wraps past the last.
    let position = u32(clamp(load_lengths(lengths_row(0u)), 0, i32(params.positions))) - params.tokens_to_end + token;

    let low = load_unrotated(token, position, head, col);
    let high = load_unrotated(token, position, head, col + 4u);
    let scale = inverse_rms(token, head, lane);
    if team / ROTATED_HEADS >= params.tokens || 8u * lane >= HEAD_SIZE { return; }

    let eight = Values(rotated(low, scale), rotated(high, scale));
    if head < HEADS {
        write_q(q_row(token * HEADS + head), col, HEAD_SIZE, eight);
    } else if position < params.positions {
        store_in_cache(token, position, head - HEADS, col, eight);
    }
}
