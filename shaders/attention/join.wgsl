// Joins the partial sums of the tiles whose walk was sliced, in a fixed order. A team takes one line: its threads
// share the columns, eight each, and then the slices.

#set softmax = results[0].name == "o"
#set reductions, joins_structs = [["parts", "Part"]], true
#include "common/team.wgsl"
#include "attention/parts/tile.wgsl"
#include "attention/parts/weights.wgsl"

const COLUMN_LANES = {{ apart }}u;

{{ input("work", "vec4<f32>") }}
#for result in results
{{ output(result.name) }}
#endfor

#if softmax
{{ output("lse", "u32") }}

// `values` are weighted as `mass` is.
struct Part { values: Values, peak: f32, mass: f32 }

fn no_part() -> Part { return Part(Values(), NO_PEAK, 0.0); }

fn part_at(line: u32, quad: u32) -> Part {
    let row = load_work(line + PARTIAL_QUADS - 1u);
    return Part(Values(load_work(line + quad), load_work(line + quad + 1u)) * row.y, row.x, row.y);
}

fn join_parts(one: Part, other: Part) -> Part {
    let peak = max(one.peak, other.peak);
    let fades = exp2((vec2(one.peak, other.peak) - peak) * params.rate);
    return Part(one.values * fades.x + other.values * fades.y, peak, one.mass * fades.x + other.mass * fades.y);
}
#else
struct Part { values: Values }

fn no_part() -> Part { return Part(); }
fn part_at(line: u32, quad: u32) -> Part { return Part(Values(load_work(line + quad), load_work(line + quad + 1u))); }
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
    let slices = select(0u, record.z, matrix < params.matrices && has_line(tile, line) && col < HEAD_SIZE);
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
            part.values *= inverse_or_zero(part.mass);
            if col == 0u { store_lse(lse_row(head_of(tile, line)) + place_of(tile, line), lse_bits(part.peak, part.mass, params.magnitude)); }
            #endif
            write_{{ result.name }}({{ result.name }}_row(row_of(tile, line)), col, HEAD_SIZE, part.values);
        }
    }
    #endfor
}
