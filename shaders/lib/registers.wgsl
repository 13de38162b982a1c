// The product for small whole tiles, c = a·b, in which both operands go from global memory straight into fragments. A team
// owns one tile: it is a subgroup on matrix units, and a few threads in the FMA loop. A workgroup has TILES_M × TILES_N
// tiles, and with split-K it has SPLIT_K teams for each. No tile is ragged, so nothing is clamped or masked.
//
// This file declares a, b and c. Their addresses count vectors of LEFT_VECTOR, RIGHT_VECTOR and RESULT_VECTOR elements.
// The constants are those of crates/ops/src/parts/gemm/registers.rs. The kernel supplies:
//
//   fn find_tile(workgroup, index, split) -> Tile     the workgroup's `index`th tile
//   fn first_step(tile, split) -> Step                a step is BLOCK_K terms of the sum
//   fn next_step(step) -> Step
//   fn is_step(step) -> bool                          past the end, a step must still have addresses within a and b
//   fn left_row_offset(tile, row) -> u32              the load that starts at a step's first k in a row is at the
//   fn left_step_offset(step) -> u32                  address left_row_offset(tile, row) + left_step_offset(step)
//   fn right_col_offset, right_step_offset
//   fn has_result(tile, row) -> bool                  if row 0 has none, no row has
//   fn is_own(tile, row, col) -> bool                 false where another tile stores that vector
//   fn result_at(tile, row, col) -> u32

#include "lib/entry.wgsl"
#include "lib/mma.wgsl"
#include "lib/tile.wgsl"
#include "lib/load.wgsl"
#include "lib/load/direct.wgsl"
#set types = {1: "u32", 2: "vec2<u32>", 4: "vec4<u32>"}
{{ input("a", types[LEFT_WORDS]) }}
{{ input("b", types[RIGHT_WORDS]) }}
{{ output("c", types[RESULT_WORDS]) }}

const_assert THREADS == TEAM_SIZE * SPLIT_K * TILES_M * TILES_N;
#if USES_MATRICES
const LANE_K = min(BLOCK_K / 4u, 8u);
// A quad's share of fewer than 32 mn is one word, and the subgroup's load is then served at once.
const LEFT_ORDER = select(IN_TURN, select(BY_QUAD, SHUFFLED, SHUFFLES_LOADS && BLOCK_M >= 32u), LEFT_MN_MAJOR);
const RIGHT_ORDER = select(BY_QUAD, SHUFFLED, RIGHT_MN_MAJOR && SHUFFLES_LOADS && BLOCK_N >= 32u);
const LEFT = DirectOperand(BLOCK_M, BLOCK_K, LEFT_MN_MAJOR, LEFT_ORDER, select(4u * LANE_K, MMA_SIZE, LEFT_MN_MAJOR), LANE_K);
const RIGHT = DirectOperand(BLOCK_N, BLOCK_K, RIGHT_MN_MAJOR, RIGHT_ORDER, select(4u * LANE_K, MMA_SIZE, RIGHT_MN_MAJOR), LANE_K);
{{ loader("left", "direct", ["left"], "left", role="right", clamps=false) }}
{{ loader("right", "direct", ["right"], "right", role="left", clamps=false) }}
#include "lib/epilogue/transposed.wgsl"

fn team() -> u32 { return thread.subgroup; }
fn team_lane() -> u32 { return thread.lane; }
fn first_col() -> u32 { return 0u; }

fn multiply_slice(acc: ptr<function, Accumulators>, left: LeftLoader, right: RightLoader, k: u32) {
    mma_tile(acc, right_fragments(right, k), left_fragments(left, k));
}
#else
// Each thread owns four columns of all the rows.
const_assert RIGHT_MN_MAJOR && BLOCK_N == 4u * TEAM_SIZE;
const LEFT = DirectOperand(BLOCK_M, BLOCK_K, LEFT_MN_MAJOR, IN_TURN, MMA_SIZE, MMA_SIZE);
const RIGHT = DirectOperand(MMA_SIZE, BLOCK_K, true, IN_TURN, MMA_SIZE, MMA_SIZE);
{{ loader("left", "direct", ["left"], "left", clamps=false) }}
{{ loader("right", "direct", ["right"], "right", clamps=false) }}
const FRAGMENTS_M = BLOCK_M / MMA_SIZE;
const FRAGMENTS_N = 1u;
const OWN_ROWS = BLOCK_M;

fn own_place_of(lane: u32, i: u32) -> vec2<u32> { return vec2(i, 4u * lane); }
fn own_values(acc: ptr<function, Accumulators>, right: u32, i: u32) -> Values { return Values(acc[0][i / 4u][i % 4u], vec4(0.0)); }

fn team() -> u32 { return thread.index / TEAM_SIZE; }
fn team_lane() -> u32 { return thread.index % TEAM_SIZE; }
fn first_col() -> u32 { return 4u * team_lane(); }

fn multiply_slice(acc: ptr<function, Accumulators>, left: LeftLoader, right: RightLoader, k: u32) {
    mma_tile(acc, left_fragments(left, k), right_fragments(right, k));
}
#endif
#for side, axis, tensor, SIDE, words in [["left", "row", "a", "LEFT", LEFT_WORDS], ["right", "col", "b", "RIGHT", RIGHT_WORDS]]

fn {{ side }}_k_offset(k: u32) -> u32 { return select(k / {{ SIDE }}_VECTOR, k * {{ tensor }}_pitch(), {{ SIDE }}_MN_MAJOR); }

// The lane's first k is added apart, so that its other loads lie at constant distances.
fn load_{{ side }}(source: u32, tile: Tile, step: Step, place: Place) -> vec4<u32> {
    let first_k = direct_place({{ SIDE }}, 0u).k;
    let start = {{ side }}_{{ axis }}_offset(tile, place.mn) + {{ side }}_k_offset(first_k) + {{ side }}_step_offset(step);
    let words = load_{{ tensor }}(start + {{ side }}_k_offset(place.k - first_k));
    #if words == 2
    return words.xyxy;
    #else
    return vec4(words);
    #endif
}
#endfor

#include "lib/loops/registers.wgsl"

// Each four of a lane's rows lie in one block of a sparse result, and share an address.
fn store_row(tile: Tile, i: u32, values: Values) {
    let first = own_place_of(team_lane(), i / 4u * 4u);
    let down = own_place_of(0u, i % 4u).x;
    let address = result_at(tile, first.x, first.y) + down * c_pitch();
    let words = pack(values);
    #if RESULT_WORDS == 1
    let vector = words.x;
    #elif RESULT_WORDS == 2
    let vector = words.xy;
    #else
    let vector = words;
    #endif
    if is_own(tile, first.x + down, first.y) && has_result(tile, first.x) { store_c(address, vector); }
}

#if SPLIT_K > 1
var<workgroup> partial_sums: array<vec4<f32>, ROUND_ROWS * ROW_CHUNKS * THREADS>;
fn put_partial_sums(at: u32, sums: vec4<f32>) { partial_sums[at] = sums; }
fn partial_sums_at(at: u32) -> vec4<f32> { return partial_sums[at]; }
#include "lib/epilogue/split_k.wgsl"
#else
fn store_tile(tile: Tile, acc: ptr<function, Accumulators>) {
    if !has_result(tile, 0u) { return; }
    @unroll for (var i = 0u; i < OWN_ROWS; i++) { store_row(tile, i, own_values(acc, 0u, i)); }
}
#endif

fn compute_tile(workgroup: vec3<u32>) {
    let tile = find_tile(workgroup, team() / SPLIT_K, team() % SPLIT_K);
    var acc = sum_tile(tile, first_step(tile, team() % SPLIT_K));
    store_tile(tile, &acc);
}
