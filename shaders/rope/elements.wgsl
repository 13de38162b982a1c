// Four elements at a time of a token's queries, keys and values, as attention takes them. A team owns one head.
// The kernel includes lib/team.wgsl, and has positions, epsilon, magnitude and clip in its params.
//
//   qk [tokens, (HEADS + KEY_HEADS) · HEAD_SIZE]      with a weight of `norm` for each column
//   v [tokens, KEY_HEADS · HEAD_SIZE]
//   keys, values [positions, KEY_HEADS, HEAD_SIZE]    the cache, which has lengths[0] positions with these tokens

{{ input("qk") }}
{{ input("v") }}
{{ input("norm", "vec4<f32>") if NORM }}
{{ output("keys") }}
{{ output("values") }}

#include "rope/angles.wgsl"
{{ team_reduction("team_sum", "f32") }}

const ROTATED_HEADS = HEADS + KEY_HEADS;
const QK_COLS = ROTATED_HEADS * HEAD_SIZE;
const_assert HEAD_SIZE % 8u == 0u;

// Four elements from `col`, a multiple of four, out of the chunk that holds them.
fn four_of(chunk: vec4<u32>, col: u32) -> vec4<f32> {
    #if IS_F32
    return bitcast<vec4<f32>>(chunk);
    #else
    let words = select(chunk.xy, chunk.zw, col % 8u != 0u);
    return vec4(unpack_pair(words.x), unpack_pair(words.y));
    #endif
}

// min and max would turn a NaN into the limit.
fn clipped(four: vec4<f32>) -> vec4<f32> {
    if !CLIPS { return four; }
    return select(clamp(four, vec4(-params.clip), vec4(params.clip)), four, are_nan(four));
}

fn value_four(token: u32, key_head: u32, col: u32) -> vec4<f32> {
    return clipped(four_of(load_v(v_row(token) + (key_head * HEAD_SIZE + col) / PER_CHUNK), col));
}

// Times their weights of the norm.
fn weighted_four(token: u32, col: u32) -> vec4<f32> {
    let four = four_of(load_qk(qk_row(token) + col / PER_CHUNK), col);
    #if NORM
    return four * load_norm(norm_row(0u) + col / 4u);
    #else
    return four;
    #endif
}

// What a rotation loads. `head` counts the query heads and then the key heads.
struct Unrotated { own: vec4<f32>, partners: vec4<f32>, phases: vec4<u32> }

fn load_unrotated(token: u32, position: u32, head: u32, col: u32) -> Unrotated {
    let own = weighted_four(token, head * HEAD_SIZE + col);
    var partners = own.yxwz;
    if PAIRS_HALVES { partners = weighted_four(token, head * HEAD_SIZE + (col + HEAD_SIZE / 2u) % HEAD_SIZE); }
    return Unrotated(own, partners, phases_at(position, col));
}

// The norm's factor. Every thread must call it.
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
    for (var start = 0u; start < count; start += 8u * TEAM_SIZE) {
        let eight = read_qk(qk_row(token), first + min(start + 8u * lane, count - 8u), QK_COLS);
        squares += select(0.0, dot_values(eight, eight), start + 8u * lane < count);
    }
    return inverseSqrt(team_sum(squares) / f32(count) + params.epsilon);
    #else
    return 1.0;
    #endif
}

fn rotated(four: Unrotated, scale: f32) -> vec4<f32> {
    let factors = cosines_and_sines(four.phases);
    return (clipped(four.own * scale) * factors[0] + clipped(four.partners * scale) * factors[1]) * params.magnitude;
}

fn store_in_cache(token: u32, position: u32, key_head: u32, col: u32, key: Values) {
    let value = Values(value_four(token, key_head, col), value_four(token, key_head, col + 4u));
    write_keys(keys_row(position * KEY_HEADS + key_head), col, HEAD_SIZE, key);
    write_values(values_row(position * KEY_HEADS + key_head), col, HEAD_SIZE, value);
}
