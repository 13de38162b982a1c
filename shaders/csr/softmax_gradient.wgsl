// dvalues = y·(dy − Σ y·dy) over each row. All three are [Z, nnz].
// A team owns one segment of a row, and its statistics are (Σ y·dy, Σ y).

{{ input("y", "u32") }}
{{ input("dy", "u32") }}
#include "lib/softmax.wgsl"
#include "lib/team.wgsl"
#include "csr/softmax_segment.wgsl"
{{ team_reduction("team_sum", "vec2<f32>", once=true) }}

fn compute(team: u32, lane: u32) {
    let segment = find_segment(team, lane);
    var outputs: Entries;
    var gradients: Entries;
    @unroll for (var i = 0u; i < LANE_WORDS; i++) {
        let word = clamped_word(segment, i);
        outputs[i] = select(vec2(0.0), unpack_word(load_y(y_row(segment.z) + word)), are_own(segment, i));
        gradients[i] = select(vec2(0.0), unpack_word(load_dy(dy_row(segment.z) + word)), are_own(segment, i));
    }
    var found = known_statistics(segment);
    var sums = mat2x2<f32>();
    @unroll for (var i = 0u; i < LANE_WORDS; i++) { sums += mat2x2(outputs[i] * gradients[i], outputs[i]); }
    if !LOADS_STATISTICS { found = team_sum(vec2(sum_of_word(sums[0]), sum_of_word(sums[1]))); }

    if team >= params.teams { return; }
    let mean = mean_gradient(found);
    @unroll for (var i = 0u; i < LANE_WORDS; i++) { gradients[i] = outputs[i] * (gradients[i] - mean); }
    store_segment(segment, lane, found, gradients);
}
