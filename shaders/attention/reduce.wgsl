// result = the sum of a tile's splits, in a fixed order, for the tiles whose columns were split among workgroups. For o,
// each split weighs as much as its row sum. `partials` is laid out as rows.wgsl says, and the results are [B, H, rows, d].
//
// A team owns one row. HEAD_THREADS of its threads divide the head among them, and such groups divide the splits.

#include "lib/team.wgsl"
#include "lib/tensor_list.wgsl"
#include "attention/rows.wgsl"
#include "attention/weights.wgsl"
{{ output("partials", "vec4<f32>") if MEASURES else input("partials", "vec4<f32>") }}
{{ tensor_list("result", RESULTS, are_outputs=true) }}

#if IS_FORWARD
#include "attention/lse.wgsl"

// `values` are a weighted mean, which cannot overflow.
struct Part { values: Values, row_max: f32, row_sum: f32 }

fn part_of(values: Values, last: vec4<f32>) -> Part { return Part(values, last.x, last.y); }

fn add_parts(one: Part, other: Part) -> Part {
    let row_max = max(one.row_max, other.row_max);
    let row_sums = exp2((vec2(one.row_max, other.row_max) - row_max) * params.rate) * vec2(one.row_sum, other.row_sum);
    let shares = row_sums * inverse_or_zero(row_sums.x + row_sums.y);
    return Part(one.values * shares.x + other.values * shares.y, row_max, row_sums.x + row_sums.y);
}

fn finish(part: Part, rows: Rows, row: u32, col: u32) -> Values {
    let row_sum = final_sum(part.row_max, part.row_sum);
    let share = finish_row(rows, row, part.row_max, row_sum, col == 0u);
    return part.values * select(share, row_sum, is_nan(row_sum));
}
#elif MEASURES
// `sums` are those of the weights, of ds and of its squares.
struct Part { values: Values, row_max: f32, sums: vec3<f32> }

fn part_of(values: Values, last: vec4<f32>) -> Part { return Part(values, last.x, last.yzw); }

fn add_parts(one: Part, other: Part) -> Part {
    let row_max = max(one.row_max, other.row_max);
    let rescales = exp2((vec2(one.row_max, other.row_max) - row_max) * params.rate);
    let sums = one.sums * vec3(rescales.xx, rescales.x * rescales.x) + other.sums * vec3(rescales.yy, rescales.y * rescales.y);
    return Part(one.values + other.values, row_max, sums);
}

fn finish(part: Part, rows: Rows, row: u32, col: u32) -> Values {
    if col == 0u { store_partials(params.first_measure + row_number(rows, row), vec4(part.row_max, part.sums)); }
    return part.values;
}
#else
struct Part { values: Values }

fn part_of(values: Values, last: vec4<f32>) -> Part { return Part(values); }
fn add_parts(one: Part, other: Part) -> Part { return Part(one.values + other.values); }
fn finish(part: Part, rows: Rows, row: u32, col: u32) -> Values { return part.values; }
#endif
{{ team_reduction("team_part", "Part", combine="add_parts", stride=HEAD_THREADS, is_struct=true) }}

#if IS_CAREFUL
#include "attention/statistics.wgsl"
{{ input("statistics", "vec4<i32>") }}
fn was_computed(rows: Rows, row: u32) -> bool { return needs_care(rows.key_head, head_of(rows, row), position_of(rows, row)); }
#else
fn was_computed(rows: Rows, row: u32) -> bool { return true; }
#endif

// A split tile's number, its first slot and its splits.
#if LAYOUT_BLOCK
fn split_tile(index: u32) -> vec3<u32> { return table_record(params.items + index).xyz; }
#else
fn split_tile(index: u32) -> vec3<u32> { return vec3(index, index * params.splits, params.splits); }
#endif

fn compute(team: u32, lane: u32) {
    let tile_rows = params.pack_heads * params.span;
    let row = team % tile_rows;
    let matrix = team / tile_rows / params.split_tiles;
    let tile = split_tile(team / tile_rows % params.split_tiles);
    let rows = rows_of(matrix, tile.x);
    let col = lane % HEAD_THREADS * 8u;
    let splits = select(0u, tile.z, matrix < params.matrices && has_row(rows, row) && col < HEAD_SIZE && was_computed(rows, row));
    @unroll for (var result = 0u; result < RESULT_COUNT; result++) {
        var part = part_of(Values(), vec4(NO_MAX, 0.0, 0.0, 0.0));
        for (var split = lane / HEAD_THREADS; split < splits; split += TEAM_SIZE / HEAD_THREADS) {
            let start = partial_address(matrix * params.slots + tile.y + split, row);
            let last = load_partials(start + PARTIAL_CHUNKS - 1u);
            let at = start + (result * HEAD_SIZE + col) / 4u;
            part = add_parts(part, part_of(Values(load_partials(at), load_partials(at + 1u)), last));
        }
        part = team_part(part);
        if lane < HEAD_THREADS && splits > 0u { write_result(result, result_row(rows, row), col, HEAD_SIZE, finish(part, rows, row, col)); }
    }
}
