// The whole stable sort of a few pairs, in one dispatch. A pair's key is its group and then its number, and its row
// is the count of smaller keys. Counts also give each group's span, and after those the span of no group.
// A thread owns one pair or one span. Every workgroup holds all keys.

#include "routing/pairs.wgsl"

{{ output("ranks", "u32") }}
{{ output("order", "u32") }}
{{ output("spans") }}

const_assert MOST_PAIRS % 16u == 0u;
var<workgroup> keys: array<vec4<u32>, MOST_PAIRS / 4u>;

fn key_of(pair: u32) -> u32 {
    let group = group_of(min(pair, params.pairs - 1u));
    return select(min(group, params.groups) * MOST_PAIRS + pair, 0xffffffffu, pair >= params.pairs);
}

fn count(four: vec4<u32>) -> u32 { return four.x + four.y + four.z + four.w; }

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let vec4s = div_ceil(params.pairs, 16u) * 4u;
    for (var i = thread; i < vec4s; i += THREADS) {
        keys[i] = vec4(key_of(4u * i), key_of(4u * i + 1u), key_of(4u * i + 2u), key_of(4u * i + 3u));
    }
    workgroupBarrier();
    let item = workgroup_index(id) * THREADS + thread;
    if item > params.pairs + params.groups { return; }
    let is_pair = item < params.pairs;
    var bounds = (item - params.pairs + vec2(0u, 1u)) * MOST_PAIRS;
    if is_pair { bounds = vec2(keys[item / 4u][item % 4u]); }

    var below_start = vec4(0u);
    var below_end = vec4(0u);
    for (var first = 0u; first < vec4s; first += 4u) {
        @unroll for (var i = 0u; i < 4u; i++) {
            below_start += vec4<u32>(keys[first + i] < bounds.xxxx);
            below_end += vec4<u32>(keys[first + i] < bounds.yyyy);
        }
    }
    if is_pair {
        store_order(count(below_start), item);
        store_ranks(item, select(count(below_start), ABSENT, bounds.x / MOST_PAIRS == params.groups));
    } else {
        store_spans(spans_row(item - params.pairs), vec4(count(below_start), count(below_end), 0u, 0u));
    }
}
