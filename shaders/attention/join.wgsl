// Joins the partial sums of the tiles whose walk was sliced, in a fixed order. A team takes one line: its threads
// share the columns, eight each, and then the slices.

#set softmax = results[0].name == "o"
#set reductions, joins_structs = [["parts", "Part"]], true
#include "common/team.wgsl"
#include "attention/parts/tile.wgsl"
#include "attention/parts/weights.wgsl"

const COLUMN_LANES = {{ apart }}u;

{{ (output if measures else input)("partials", "vec4<f32>") }}
#for result in results
{{ output(result.name) }}
#endfor
#if is_careful
{{ input("statistics", "vec4<i32>") }}
#include "attention/parts/statistics.wgsl"
#endif

#if softmax
{{ output("lse", "u32") }}

// `values` are a weighted mean, which cannot overflow.
struct Part { values: Values, row_max: f32, row_sum: f32 }

fn no_part() -> Part { return Part(Values(), NO_MAX, 0.0); }

fn part_at(line: u32, quad: u32) -> Part {
    let row = load_partials(line + PARTIAL_QUADS - 1u);
    return Part(Values(load_partials(line + quad), load_partials(line + quad + 1u)), row.x, row.y);
}

fn join_parts(one: Part, other: Part) -> Part {
    let row_max = max(one.row_max, other.row_max);
    let row_sums = exp2((vec2(one.row_max, other.row_max) - row_max) * params.rate) * vec2(one.row_sum, other.row_sum);
    let shares = row_sums * inverse_or_zero(row_sums.x + row_sums.y);
    return Part(one.values * shares.x + other.values * shares.y, row_max, row_sums.x + row_sums.y);
}
#elif measures
// With the sums of the weights, of ds and of its squares.
struct Part { values: Values, row_max: f32, totals: vec3<f32> }

fn no_part() -> Part { return Part(Values(), NO_MAX, vec3(0.0)); }

fn part_at(line: u32, quad: u32) -> Part {
    let row = load_partials(line + PARTIAL_QUADS - 1u);
    return Part(Values(load_partials(line + quad), load_partials(line + quad + 1u)), row.x, row.yzw);
}

fn join_parts(one: Part, other: Part) -> Part {
    let row_max = max(one.row_max, other.row_max);
    let rescales = exp2((vec2(one.row_max, other.row_max) - row_max) * params.rate);
    let totals = one.totals * vec3(rescales.xx, rescales.x * rescales.x) + other.totals * vec3(rescales.yy, rescales.y * rescales.y);
    return Part(one.values + other.values, row_max, totals);
}
#else
struct Part { values: Values }

fn no_part() -> Part { return Part(); }
fn part_at(line: u32, quad: u32) -> Part { return Part(Values(load_partials(line + quad), load_partials(line + quad + 1u))); }
fn join_parts(one: Part, other: Part) -> Part { return Part(one.values + other.values); }
#endif

@compute @workgroup_size(THREADS)
fn main({{ team_arguments }}) {
    let thread = thread_index(invocation);
    let tile_lines = params.pack_heads * params.span;
    let line = team_index(invocation) % tile_lines;
    let join = team_index(invocation) / tile_lines % params.joins;
    let matrix = team_index(invocation) / tile_lines / params.joins;
    // The tile's number, its first slot and its slices.
    #if block
    let record = table_record(params.items + join).xyz;
    #else
    let record = vec3(join, join * params.slices, params.slices);
    #endif
    let tile = tile_of(matrix, record.x);
    let col = thread % COLUMN_LANES * 8u;
    let sharer = thread % LANES / COLUMN_LANES;
    let is_wanted = matrix < params.matrices && has_line(tile, line) && col < HEAD_SIZE;
    let slices = select(0u, record.z, is_wanted{{ " && needs_care(tile.key_head, head_of(tile, line), place_of(tile, line))" if is_careful else "" }});
    #for result in results
    {
        var part = no_part();
        for (var slice = sharer; slice < slices; slice += LANES / COLUMN_LANES) {
            let address = partial_address(matrix * params.slots + record.y + slice, line);
            part = join_parts(part, part_at(address, ({{ loop.index0 }}u * HEAD_SIZE + col) / 4u));
        }
        part = team_parts(part, thread);
        if sharer == 0u && slices > 0u {
            #if softmax
            let row_sum = final_sum(part.row_max, part.row_sum);
            if is_nan(row_sum) { part.values *= row_sum; }
            if col == 0u { store_lse(lse_row(head_of(tile, line)) + place_of(tile, line), lse_bits(part.row_max, row_sum, params.magnitude)); }
            #elif measures
            if col == 0u { store_partials(params.first_measure + row_of(tile, line), vec4(part.row_max, part.totals)); }
            #endif
            write_{{ result.name }}({{ result.name }}_row(row_of(tile, line)), col, HEAD_SIZE, part.values);
        }
    }
    #endfor
}
