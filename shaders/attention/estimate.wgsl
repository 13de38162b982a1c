// Estimates each query row's statistics (statistics.wgsl): offset = −lse / ln 2, and mean = do·o.
// o and do are [B, H, M, d], and lse is [B, H, M]. A team owns two rows.
// The sequences' lengths are copied too, which saves the gradients' kernels a binding.

#include "lib/team.wgsl"
#include "attention/weights.wgsl"
#include "attention/statistics.wgsl"
#include "attention/query_rows.wgsl"

// One f32 holds an offset up to this to 1e-5. Beyond it, a row's max is found again and kept apart.
const LARGEST_PLAIN_LSE = 256.0;

struct Params { heads: u32, key_heads: u32, sharing: u32, queries: u32, has_lengths: u32, first_offset: u32, first_max: u32, first_error: u32 }
#include "lib/params.wgsl"
{{ input("o") }}
{{ input("d_o") }}
{{ input("lse", "u32") }}
{{ input("lengths", "i32") }}
{{ output("statistics", "vec4<i32>") }}
{{ team_reduction("team_means", "vec2<f32>", once=true) }}
{{ team_reduction("team_squares", "vec4<f32>", once=true) }}

// Of do·o, ‖do‖² and ‖o‖².
fn shares_of(head: u32, position: u32, col: u32) -> vec3<f32> {
    if col >= HEAD_SIZE { return vec3(0.0); }
    let row = query_row(head, position);
    let o = read_o(o_row(row), col, HEAD_SIZE);
    let d_o = read_d_o(d_o_row(row), col, HEAD_SIZE);
    return vec3(dot_values(o, d_o), dot_values(d_o, d_o), dot_values(o, o));
}

// (offset, mean, row max, extra), where `squares` are ‖do‖² and ‖o‖².
fn estimate(head: u32, position: u32, mean: f32, squares: vec2<f32>) -> vec4<f32> {
    let bits = load_lse(lse_row(head) + position);
    let lse = bitcast<f32>(bits);
    // With centred values, ‖do‖ times a typical element of o is about the norm of the row's ds. This makes that 2¹⁰.
    // The floors keep the squares of any ds within f32.
    let norm_exponent = exponent_of(max(squares.x, 0x1p-48f) * max(squares.y / f32(HEAD_SIZE), 0x1p-52f)) / 2;
    let extra = select(0.0, f32(10 - norm_exponent), HAS_F16_WEIGHTS);
    if is_nan(lse) || (is_finite(lse) && abs(lse) <= LARGEST_PLAIN_LSE) { return vec4(-lse * LOG2_E, mean, 0.0, extra); }
    return vec4(0.0, select(mean, 0.0, bits == MINUS_INFINITY_BITS), NO_MAX, 0.0);
}

fn compute(pair: u32, lane: u32) {
    let head_pairs = div_ceil(params.queries, 2u);
    let head = min(pair / head_pairs, params.heads - 1u);
    let positions = min(pair % head_pairs * 2u + vec2(0u, 1u), vec2(params.queries - 1u));
    let col = lane * 8u;
    let first = shares_of(head, positions.x, col);
    let second = shares_of(head, positions.y, col);
    let means = team_means(vec2(first.x, second.x));
    var squares = vec4(0.0);
    if HAS_F16_WEIGHTS { squares = team_squares(vec4(first.yz, second.yz)); }
    if col != 0u || pair >= params.heads * head_pairs { return; }

    let upper = estimate(head, positions.x, means.x, squares.xy);
    let lower = estimate(head, positions.y, means.y, squares.zw);
    store_statistics(offsets_at(head, positions.x), bitcast<vec4<i32>>(vec4(upper.xy, lower.xy)));
    store_statistics(maxes_at(head, positions.x), bitcast<vec4<i32>>(vec4(upper.zw, lower.zw)));
    // The key heads' chunks come first, and are no more than the pairs.
    if pair < params.first_offset {
        var length = 0x7fffffff;
        if params.has_lengths != 0u { length = load_lengths(lengths_row(0u) + pair / params.key_heads); }
        store_statistics(pair, vec4(length, 0, 0, 0));
    }
}
