// token[0] = a draw from softmax(logits / temperature), among the tokens that top-k and then top-p keep; or the best token.
// It is −1 if a logit is NaN or +∞, or all are −∞. logits is [vocabulary], in f32. One workgroup does it all.
//
// The draw is the best token after Gumbel noise is added, so nothing is sorted or summed in order.

struct Params { vocabulary: u32, inverse_temperature: f32, top_k: f32, top_p: f32, seed: u32 }
@group(0) @binding(0) var<uniform> params: Params;
{{ input("logits", "vec4<f32>") }}
{{ input("counter", "u32") if DRAWS }}
{{ output("token", "i32") }}

#include "lib/team.wgsl"
#include "lib/random.wgsl"
#include "routing/key.wgsl"

const KEY_OF_INFINITY = 0xff800000u;
const KEY_OF_MINUS_INFINITY = 0x00800000u;
// The fours that a thread loads at once.
const LOADS = 4u;

// A candidate is a key, and the complement of its token: a tie goes to the lower token.
fn better(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> { return select(a, b, b.x > a.x || (b.x == a.x && b.y > a.y)); }
{{ team_reduction("team_best", "vec2<u32>", combine="better") }}

// The keys of four logits from `first`. A NaN counts as +∞, and past the vocabulary they are zero.
fn keys_from(first: u32) -> vec4<u32> {
    let four = load_logits(logits_row(0u) + min(first, params.vocabulary - 1u) / 4u);
    let keys = select(vec4(key_of(four.x), key_of(four.y), key_of(four.z), key_of(four.w)), vec4(KEY_OF_INFINITY), are_nan(four));
    return select(vec4(0u), keys, first + vec4(0u, 1u, 2u, 3u) < vec4(params.vocabulary));
}

// Runs its body on each of the thread's `keys`, which are those of four tokens from `first`.
#macro for_each_four()
    for (var start = 4u * thread_index; start < params.vocabulary; start += 4u * LOADS * THREADS) {
        var loaded: array<vec4<u32>, LOADS>;
        @unroll for (var i = 0u; i < LOADS; i++) { loaded[i] = keys_from(start + 4u * i * THREADS); }
        @unroll for (var load = 0u; load < LOADS; load++) {
            let first = start + 4u * load * THREADS;
            let keys = loaded[load];
{{ caller() }}
        }
    }
#endmacro

fn best_logit() -> vec2<u32> {
    var best = vec2(0u);
    #call for_each_four()
            @unroll for (var i = 0u; i < 4u; i++) { best = select(best, vec2(keys[i], ~(first + i)), keys[i] > best.x); }
    #endcall
    return team_best(best);
}

#if DRAWS
#include "sample/draw.wgsl"
#endif

fn compute(team: u32, lane: u32) {
    var best = best_logit();
    let is_valid = best.x > KEY_OF_MINUS_INFINITY && best.x < KEY_OF_INFINITY;
    #if DRAWS
    best = draw(best.x);
    #endif
    if lane == 0u { store_token(token_row(0u), select(-1, i32(~best.y), is_valid)); }
}
