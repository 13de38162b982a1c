// da = scale·y·(dy − Σ y·dy) over the stored entries of each row.
//
// y, dy and da are [Z, nnz, BLOCK, BLOCK]. With relative logits, means[z, h, m] = Σ y·dy is kept for
// their gradient. A team owns one row, of which each lane keeps `held` units in registers, or none.

#include "lib/softmax.wgsl"
#set read, written = ["y", "dy"], "da"
#include "blocksparse/softmax_row.wgsl"
{{ input("y") }}
{{ input("dy") }}
{{ output("da") }}
#if relative
{{ output("means", "f32") }}
#endif

fn join_sums(left: vec2<f32>, right: vec2<f32>) -> vec2<f32> { return left + right; }
#set reductions = [["sums", "vec2<f32>"]]
#include "common/team.wgsl"

struct Entries { unit: Unit, y: Values, dy: Values }

fn fetch(row: Row, index: u32) -> Entries {
    let unit = find_unit(row, index);
    return Entries(
        unit,
        mask_unit(unit, read_unit_y(unit), 0.0),
        mask_unit(unit, read_unit_dy(unit), 0.0),
    );
}

fn emit(entries: Entries, mean: f32) {
    let values = times(entries.y, entries.dy - splat(mean)) * (params.sign * params.magnitude);
    write_unit(entries.unit, mask_unit(entries.unit, values, 0.0));
}

@compute @workgroup_size(THREADS)
fn main({{ team_arguments }}) {
    let thread = thread_index(invocation);
    let lane = thread % LANES;
    let row = find_row(team_index(invocation));
    var sums = vec2(0.0);
    #for i in range(held)
    let entries_{{ i }} = fetch(row, lane + {{ i }}u * LANES);
    sums += gradient_sums(entries_{{ i }}.y, entries_{{ i }}.dy);
    #else
    for (var index = lane; index < row.units; index += LANES) {
        let entries = fetch(row, index);
        sums += gradient_sums(entries.y, entries.dy);
    }
    #endfor
    let mean = mean_gradient(team_sums(sums, thread));
    if !row.exists { return; }
    #if relative
    if lane == 0u { store_means(row.dense, mean); }
    #endif
    #for i in range(held)
    if lane + {{ i }}u * LANES < row.units { emit(entries_{{ i }}, mean); }
    #else
    for (var index = lane; index < row.units; index += LANES) { emit(fetch(row, index), mean); }
    #endfor
}
