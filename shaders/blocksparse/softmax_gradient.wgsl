// da = scale·y·(dy − Σ y·dy) over the stored entries of each row.
//
// y, dy and da are [Z, nnz, BLOCK, BLOCK]. A team owns one row. Each lane keeps LANE_VECTORS vectors in registers,
// so the row is read once. If that is zero, the row is read twice.

#set inputs, result = ["y", "dy"], "da"
#include "lib/softmax.wgsl"
#include "lib/team.wgsl"
#include "blocksparse/softmax_row.wgsl"
{{ team_reduction("team_sum", "vec2<f32>", once=true) }}
#if IS_RELATIVE
// means[z, h, m] = Σ y·dy, for relative_gradient.wgsl.
{{ output("means", "f32") }}
#else
fn store_means(row: u32, mean: f32) {}
#endif

struct Entries { vector: Vector, y: Values, dy: Values }

fn fetch(row: Row, index: u32) -> Entries {
    let vector = find_vector(row, index);
    return Entries(vector, masked(vector, read_vector_y(vector), 0.0), masked(vector, read_vector_dy(vector), 0.0));
}

fn sums_of(entries: Entries) -> vec2<f32> { return vec2(total(times(entries.y, entries.dy)), total(entries.y)); }

fn row_mean(row: Row, lane: u32, sums: vec2<f32>) -> f32 {
    let mean = mean_gradient(team_sum(sums));
    if IS_RELATIVE && row.exists && lane == 0u { store_means(row.dense, mean); }
    return mean;
}

fn store_gradient(entries: Entries, mean: f32) {
    let values = times(entries.y, entries.dy - splat(mean)) * (params.sign * params.magnitude);
    write_vector(entries.vector, masked(entries.vector, values, 0.0));
}

fn compute(team: u32, lane: u32) {
    let row = find_row(team);
    var sums = vec2(0.0);
    #if LANE_VECTORS
    var entries: array<Entries, LANE_VECTORS>;
    @unroll for (var i = 0u; i < LANE_VECTORS; i++) {
        entries[i] = fetch(row, lane + i * TEAM_SIZE);
        sums += sums_of(entries[i]);
    }
    let mean = row_mean(row, lane, sums);
    if !row.exists { return; }
    @unroll for (var i = 0u; i < LANE_VECTORS; i++) { if lane + i * TEAM_SIZE < row.vectors { store_gradient(entries[i], mean); } }
    #else
    for (var i = lane; i < row.vectors; i += TEAM_SIZE) { sums += sums_of(fetch(row, i)); }
    let mean = row_mean(row, lane, sums);
    if !row.exists { return; }
    for (var i = lane; i < row.vectors; i += TEAM_SIZE) { store_gradient(fetch(row, i), mean); }
    #endif
}
