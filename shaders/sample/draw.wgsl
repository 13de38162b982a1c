// The draw of token.wgsl. `top` is the key of the best logit.

const LEAST_KEY = KEY_OF_MINUS_INFINITY + 1u;

fn log_weight(key: u32, top: u32) -> f32 { return (score_of(key) - score_of(top)) * params.inverse_temperature; }

// −ln(−ln(1 − u)). Small u win, and there `log` would lose the digits that a series keeps.
fn gumbel(bits: u32) -> f32 {
    let u = min((f32(bits) + 0.5) * 0x1p-32, 1.0 - 0x1p-24);
    return -log(select(-log(1.0 - u), u + u * u * (0.5 + u * (1.0 / 3.0 + u * 0.25)), u < 0x1p-5));
}

#if HAS_TOP_K or HAS_TOP_P
{{ team_reduction("team_sums", "vec4<f32>") }}
// Each round leaves a fifth of the keys, and 5¹⁴ is above 2³².
const ROUNDS = 14u;

// For each of four ascending pivots, the tokens whose keys reach it, and their total weight.
struct Reaching { counts: vec4<f32>, weights: vec4<f32> }

// Every thread must call it. If the result `is_wanted` no more, it only passes the barriers.
fn reaching(pivots: vec4<u32>, top: u32, is_wanted: bool) -> Reaching {
    var own = Reaching();
    if is_wanted {
        #call for_each_four()
            if any(keys >= pivots.xxxx) {
                @unroll for (var i = 0u; i < 4u; i++) {
                    let reaches = vec4(keys[i]) >= pivots;
                    own.counts += vec4<f32>(reaches);
                    own.weights += select(vec4(0.0), vec4(exp(log_weight(keys[i], top))), reaches);
                }
            }
        #endcall
    }
    return Reaching(team_sums(own.counts), team_sums(own.weights));
}

// A key that keeps the fewest best tokens whose count, or weight, is `wanted` or more. Ties are kept together.
// The tokens that reach `least` are enough, and there are `count` of them.
fn least_kept(least: u32, count: f32, top: u32, by_weight: bool, wanted: f32) -> u32 {
    var bounds = vec2(least, top + 1u);
    var counts = vec2(count, 0.0);
    for (var round = 0u; round < ROUNDS; round++) {
        let is_open = bounds.y - bounds.x > 1u && counts.x - counts.y > 1.0;
        let pivots = min(bounds.x + vec4(1u, 2u, 3u, 4u) * ((bounds.y - bounds.x - 1u) / 5u + 1u), bounds.yyyy);
        let found = reaching(pivots, top, is_open);
        @unroll for (var i = 0u; i < 4u; i++) {
            let side = u32(select(found.counts[i], found.weights[i], by_weight) < wanted);
            if is_open && pivots[i] < bounds.y {
                bounds[side] = pivots[i];
                counts[side] = found.counts[i];
            }
        }
    }
    return bounds.x;
}
#endif

fn draw(top: u32) -> vec2<u32> {
    var least = LEAST_KEY;
    #if HAS_TOP_K
    least = least_kept(least, f32(params.vocabulary), top, false, params.top_k);
    #endif
    #if HAS_TOP_P
    let kept = reaching(vec4(least), top, true);
    least = least_kept(least, kept.counts.x, top, true, params.top_p * kept.weights.x);
    #endif
    let counter = load_counter(counter_row(0u));
    var best = vec2(0u);
    #call for_each_four()
            if any(keys >= vec4(least)) {
                @unroll for (var i = 0u; i < 4u; i++) {
                    let key = key_of(log_weight(keys[i], top) + gumbel(random_bits(params.seed, counter, first + i)));
                    best = select(best, vec2(key, ~(first + i)), keys[i] >= least && key > best.x);
                }
            }
    #endcall
    return team_best(best);
}
