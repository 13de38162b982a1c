// y = exp(values − row max) / row sum. Both are [Z, nnz].
// A team owns one segment of a row, and its statistics are (max, Σ exp(values − max)).

{{ input("values", "u32") }}
#include "lib/softmax.wgsl"
#include "lib/team.wgsl"
#include "csr/softmax_segment.wgsl"
{{ team_reduction("team_max", "f32", combine="max", once=true) }}
{{ team_reduction("team_sum", "f32", once=true) }}

fn compute(team: u32, lane: u32) {
    let segment = find_segment(team, lane);
    var entries: Entries;
    @unroll for (var i = 0u; i < LANE_WORDS; i++) {
        let word = load_values(values_row(segment.z) + clamped_word(segment, i));
        entries[i] = select(vec2(minus_infinity()), unpack_word(word), are_own(segment, i));
    }
    var found = known_statistics(segment);
    var maxes = entries[0];
    @unroll for (var i = 0u; i < LANE_WORDS - 1u; i++) { maxes = max(maxes, entries[i + 1u]); }
    if !LOADS_STATISTICS { found.x = team_max(select(max(maxes.x, maxes.y), maxes.x, IS_F32)); }

    @unroll for (var i = 0u; i < LANE_WORDS; i++) { entries[i] = exp(entries[i] - pivot_of(found.x)); }
    var sums = entries[0];
    @unroll for (var i = 0u; i < LANE_WORDS - 1u; i++) { sums += entries[i + 1u]; }
    if !LOADS_STATISTICS { found.y = team_sum(sum_of_word(sums)); }

    if team >= params.teams { return; }
    let factor = inverse_or_zero(found.y);
    @unroll for (var i = 0u; i < LANE_WORDS; i++) { entries[i] *= factor; }
    store_segment(segment, lane, found, entries);
}
