// dsinks[h] = −Σ (the sink's weight) · do·o, over the query rows of head h in all sequences, in a fixed order.
// correction.wgsl has left that sum for each ROW_BLOCK rows in `statistics`. dsinks is [H], and a team owns one head.

#include "lib/team.wgsl"
#include "attention/statistics.wgsl"

struct Params { heads: u32, key_heads: u32, sharing: u32, queries: u32, first_offset: u32, first_max: u32, first_error: u32 }
#include "lib/params.wgsl"
{{ input("statistics", "vec4<i32>") }}
{{ output("dsinks", "f32") }}
{{ team_reduction("team_total", "f32", once=true) }}

fn compute(head: u32, lane: u32) {
    let heads = params.key_heads * params.sharing;
    let blocks = div_ceil(params.queries, ROW_BLOCK);
    var sum = 0.0;
    for (var item = lane; head < heads && item < params.heads / heads * blocks; item += TEAM_SIZE) {
        sum += bitcast<f32>(load_statistics(error_at(item / blocks * heads + head, item % blocks * ROW_BLOCK)).y);
    }
    sum = team_total(sum);
    if lane == 0u && head < heads { store_dsinks(dsinks_row(0u) + head, sum); }
}
