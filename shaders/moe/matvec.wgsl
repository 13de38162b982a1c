// For a few tokens: result[item, row] = weights[expert, row] . vector, reading only the chosen experts.
//
//   router    an item is a token, the vector its x, and there is one matrix
//   gate_up   an item is a pair, the vector its token's x, and the result silu(a) * u of two matrices
//   down      an item is a pair, and the vector its row of the last result
//
// Results are f32. A workgroup owns TEAMS * ROWS rows of one item; a team of LANES threads walks ROWS rows
// together, so that each chunk of the vector is loaded once for all of them.
#set matrices = ["weights", "second"] if role == "gate_up" else ["weights"]

#include "common/silu.wgsl"

struct Params { items: u32, k: u32, rows: u32, depth: u32, experts: u32, first_group: u32, end_group: u32 }
@group(0) @binding(0) var<uniform> params: Params;
{{ input("vectors", "vec4<f32>" if role == "down" else "vec4<u32>") }}
#for matrix in matrices
{{ input(matrix) }}
#endfor
#if role != "router"
{{ input("indices", "i32") }}
#endif
{{ output("result", "f32") }}

const LANES = {{ split.lanes }}u;
const TEAMS = {{ split.teams }}u;
const ROWS = {{ split.rows }}u;
// One spare element a row keeps the threads that add the rows up in different banks.
var<workgroup> shares: array<f32, {{ matrices | length }}u * TEAMS * ROWS * (LANES + 1u)>;

fn share_at(matrix: u32, row: u32) -> u32 { return (matrix * TEAMS * ROWS + row) * (LANES + 1u); }

// Adds the eight terms from `col` to each of the team's sums. Where `end` is col + 8, no branch is left.
#macro accumulate(piece, col, end)
    {
        let vector = read_vectors(vector_at, {{ col }}, {{ end }});
        #for matrix in matrices
        #for row in range(split.rows)
        sum_{{ matrix }}{{ row }} += dot_values(vector, read_{{ matrix }}_from({{ piece }}u, {{ matrix }}_at{{ row }}, {{ col }}, {{ end }}));
        #endfor
        #endfor
    }
#endmacro

#for matrix in matrices
fn read_{{ matrix }}_from(piece: u32, row: u32, col: u32, end: u32) -> Values {
    #if tile_pieces == 1
    return read_{{ matrix }}(row, col, end);
    #else
    var values = unpack(load_{{ matrix }}_from(piece, row + col / PER_CHUNK));
    #if dtype == "f32"
    values[1] = unpack(load_{{ matrix }}_from(piece, row + col / 4u + u32(end - col > 4u)))[0];
    #endif
    if end - col < 8u { values = keep_first(values, end - col); }
    return values;
    #endif
}
#endfor

@compute @workgroup_size(LANES * TEAMS)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    if group_index(id) >= group_count() { return; }
    // Items run side by side, so that two tokens which chose one expert share it in the cache.
    let item = group_index(id) % params.items;
    let first_row = group_index(id) / params.items * TEAMS * ROWS;
    #if role == "router"
    let expert = 0u;
    #else
    let expert = u32(clamp(load_indices(indices_row(item / params.k) + item % params.k), 0, i32(params.experts) - 1));
    #endif
    if expert < params.first_group || expert >= params.end_group { return; }
    let vector_at = vectors_row({{ "item / params.k" if role == "gate_up" else "item" }});
    let expert_row = (expert - params.first_group) * params.rows;
    let lane = thread % LANES;
    let team_row = thread / LANES * ROWS;

    #for matrix in matrices
    let {{ matrix }}_base = {{ matrix }}_row(expert_row){{ " % " ~ matrix ~ "_span()" if tile_pieces > 1 else "" }};
    #for row in range(split.rows)
    let {{ matrix }}_at{{ row }} = {{ matrix }}_base + min(first_row + team_row + {{ row }}u, params.rows - 1u) * {{ matrix }}_pitch();
    var sum_{{ matrix }}{{ row }} = 0.0;
    #endfor
    #endfor
    var col = lane * 8u;
    switch {{ "weights_row(expert_row) / weights_span()" if tile_pieces > 1 else "0u" }} {
        #for piece in range(tile_pieces)
        {{ "case " ~ piece ~ "u" if piece else "default" }}: {
            for (; col + {{ (split.unroll - 1) * 8 }}u * LANES + 8u <= params.depth; col += {{ split.unroll * 8 }}u * LANES) {
                #for turn in range(split.unroll)
                {{ accumulate(piece, "col + " ~ turn * 8 ~ "u * LANES", "col + " ~ turn * 8 ~ "u * LANES + 8u") }}
                #endfor
            }
            for (; col < params.depth; col += 8u * LANES) {
                {{ accumulate(piece, "col", "params.depth") }}
            }
        }
        #endfor
    }

    #for matrix in matrices
    #set index = loop.index0
    #for row in range(split.rows)
    shares[share_at({{ index }}u, team_row + {{ row }}u) + lane] = sum_{{ matrix }}{{ row }};
    #endfor
    #endfor
    workgroupBarrier();
    if thread < TEAMS * ROWS && first_row + thread < params.rows {
        var sums = vec2(0.0);
        for (var other = 0u; other < LANES; other++) {
            #for matrix in matrices
            sums[{{ loop.index0 }}] += shares[share_at({{ loop.index0 }}u, thread) + other];
            #endfor
        }
        store_result(result_row(item) + first_row + thread, {{ "silu(sums.xxxx).x * sums.y" if role == "gate_up" else "sums.x" }});
    }
}
