// All that lies between a decoder's projections and its attention: RMSNorm of q and k, a limit, RoPE, and the cache's rows.
//
//   qk [tokens, (HEADS + KEY_HEADS) · HEAD_SIZE]      goes to q [tokens, HEADS, HEAD_SIZE] and to keys
//   v [tokens, KEY_HEADS · HEAD_SIZE]                 goes to values
//   keys, values [positions, KEY_HEADS, HEAD_SIZE]    take a token at its position, lengths[0] − tokens_to_end + token
//
// A team owns one head of one token, and a lane eight of its elements.

struct Params { tokens: u32, tokens_to_end: u32, positions: u32, epsilon: f32, magnitude: f32, clip: f32 }
@group(0) @binding(0) var<uniform> params: Params;
{{ input("qk") }}
{{ input("v") }}
{{ input("norm", "vec4<f32>") if NORM }}
{{ input("lengths", "i32") }}
{{ output("q") }}
{{ output("keys") }}
{{ output("values") }}

#include "lib/team.wgsl"
#include "rope/angles.wgsl"
{{ team_reduction("team_sum", "f32", once=true) if NORM }}

const ROTATED_HEADS = HEADS + KEY_HEADS;
const QK_COLS = ROTATED_HEADS * HEAD_SIZE;
const_assert HEAD_SIZE % 8u == 0u && HEAD_SIZE <= 8u * TEAM_SIZE;

// min and max would turn a NaN into the limit.
fn clipped(four: vec4<f32>) -> vec4<f32> {
    if !CLIPS { return four; }
    return select(clamp(four, vec4(-params.clip), vec4(params.clip)), four, are_nan(four));
}

// Four elements of qk from `col`, times their weights of the norm.
fn weighted_four(token: u32, col: u32) -> vec4<f32> {
    let eight = read_qk(qk_row(token), col / 8u * 8u, QK_COLS);
    let four = select(eight[0], eight[1], col % 8u != 0u);
    #if NORM
    return four * load_norm(norm_row(0u) + col / 4u);
    #else
    return four;
    #endif
}

// Every thread must call it.
fn inverse_rms(token: u32, head: u32, lane: u32) -> f32 {
    #if NORM
    #if NORM == "heads"
    let first = head * HEAD_SIZE;
    let count = HEAD_SIZE;
    #else
    let first = select(0u, HEADS * HEAD_SIZE, head >= HEADS);
    let count = select(HEADS, KEY_HEADS, head >= HEADS) * HEAD_SIZE;
    #endif
    var squares = 0.0;
    for (var col = 8u * lane; col < count; col += 8u * TEAM_SIZE) {
        let eight = read_qk(qk_row(token), first + col, QK_COLS);
        squares += dot_values(eight, eight);
    }
    return inverseSqrt(team_sum(squares) / f32(count) + params.epsilon);
    #else
    return 1.0;
    #endif
}

fn compute(team: u32, lane: u32) {
    // Threads without work repeat some, so that every load comes before the reduction, and then store nothing.
    let token = min(team / ROTATED_HEADS, params.tokens - 1u);
    let head = team % ROTATED_HEADS;
    let col = min(8u * lane, HEAD_SIZE - 8u);
    let key_head = max(head, HEADS) - HEADS;
    // A position before the first wraps past the last.
    let position = u32(clamp(load_lengths(lengths_row(0u)), 0, i32(params.positions))) - params.tokens_to_end + token;

    let value = read_v(v_row(token), key_head * HEAD_SIZE + col, KEY_HEADS * HEAD_SIZE);
    var own: Values;
    var partners: Values;
    var phases: array<vec4<u32>, 2>;
    @unroll for (var i = 0u; i < 2u; i++) {
        own[i] = weighted_four(token, head * HEAD_SIZE + col + 4u * i);
        partners[i] = own[i].yxwz;
        if PAIRS_HALVES { partners[i] = weighted_four(token, head * HEAD_SIZE + (col + 4u * i + HEAD_SIZE / 2u) % HEAD_SIZE); }
        phases[i] = phases_at(position, col + 4u * i);
    }
    let scale = inverse_rms(token, head, lane);
    if team / ROTATED_HEADS >= params.tokens || 8u * lane >= HEAD_SIZE { return; }

    var rotated: Values;
    @unroll for (var i = 0u; i < 2u; i++) {
        let factors = cosines_and_sines(phases[i]) * params.magnitude;
        rotated[i] = clipped(own[i] * scale) * factors[0] + clipped(partners[i] * scale) * factors[1];
    }
    if head < HEADS {
        write_q(q_row(token * HEADS + head), col, HEAD_SIZE, rotated);
    } else if position < params.positions {
        write_keys(keys_row(position * KEY_HEADS + key_head), col, HEAD_SIZE, rotated);
        write_values(values_row(position * KEY_HEADS + key_head), col, HEAD_SIZE, Values(clipped(value[0]), clipped(value[1])));
    }
}
