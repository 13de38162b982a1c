// A worker in standard WGSL, for f32 and a transposed right operand. Each lane owns four columns of all the rows.
#set quads = teams.depth // 4

fn fetch_left(tile: Tile, step: Step, lane: u32) -> Left {
    return Left(
        #for load in range(left.loads)
        #if left.is_transposed
        load_a(left_mn_offset(tile, {{ load // teams.depth * 4 }}u) + left_k_offset(step) + {{ load % teams.depth }}u * a_pitch()),
        #else
        load_a(left_mn_offset(tile, {{ load // quads }}u) + left_k_offset(step) + {{ load % quads }}u),
        #endif
        #endfor
    );
}

fn fetch_right(tile: Tile, step: Step, lane: u32) -> Right {
    return Right(
        #for k in range(right.loads)
        load_b(right_mn_offset(tile, 4u * lane) + right_k_offset(step) + {{ k }}u * b_pitch()),
        #endfor
    );
}

fn own_left(fetched: Left, lane: u32) -> Left { return fetched; }
fn own_right(fetched: Right, lane: u32) -> Right { return fetched; }

#if PROMOTION_TRIPS
#include "lib/promote.wgsl"

#endif
struct Sums {
    #for row in range(runs)
    row{{ row }}: vec4<f32>,
    #endfor
    #if PROMOTION_TRIPS
    #for row in range(runs)
    total{{ row }}: vec4<f32>,
    #endfor
    steps: u32,
    #endif
}

fn add(before: Sums, left: Left, right: Right) -> Sums {
    var sums = before;
    #for k in range(teams.depth)
    #for row in range(runs)
    #set load, place = (row // 4 * teams.depth + k, row % 4) if left.is_transposed else (row * quads + k // 4, k % 4)
    sums.row{{ row }} = fma(vec4(bitcast<f32>(left.load{{ load }}[{{ place }}])), bitcast<vec4<f32>>(right.load{{ k }}), sums.row{{ row }});
    #endfor
    #endfor
    #if PROMOTION_TRIPS
    sums.steps++;
    if sums.steps % {{ PROMOTION_TRIPS }}u == 0u {
        #for row in range(runs)
        let carried{{ row }} = promote(sums.total{{ row }}, sums.row{{ row }});
        sums.total{{ row }} = carried{{ row }}.total;
        sums.row{{ row }} = carried{{ row }}.rest;
        #endfor
    }
    #endif
    return sums;
}

fn run_place(lane: u32, index: u32) -> vec2<u32> { return vec2(index, 4u * lane); }
#for row in range(runs)
fn run_{{ row }}(sums: Sums) -> Values { return Values(sums.row{{ row }}{{ " + sums.total" ~ row if PROMOTION_TRIPS else "" }}, vec4(0.0)); }
#endfor
