// The loop over a tile's columns, which the forward and the gradient kernels share. A kernel supplies `attend(tile)`,
// `stated_length(key_head)`, and a `State` that `add_step` advances. Its constants are in crates/ops/src/attention/constants.rs.
//
// Rows and columns each have two tensors: (q, do) for query rows, and (k, v) for keys. In each step a thread has the scores
// of THREAD_ROWS rows with THREAD_VECTORS times four columns. A file of mma/ decides which those are, and supplies:
//
//   thread_row(i), vector_col(v) + VECTOR_COLS                  their places in the tile and in the step
//   load_rows(tensor, tile) -> RowFragments                     once, before the loop
//   score(tensor, rows, loaded, tile, step) -> Scores           the rows' products with the columns
//   add_weighted(tensor, acc, weights, loaded, tile, step)      acc + weights · the columns
//   scale_rows(acc, factors), has_overflowed(acc), store_rows(result, tile, acc, factors)
//   reduce_rows(values, takes_max), leads_rows()                over the threads that share their rows
//
// A file of load/ brings the columns, as `Loaded`: load_first, before_loop, before_step, after_step and guarded.

#include "lib/entry.wgsl"
#include "lib/mma.wgsl"
#include "lib/tile.wgsl"
#include "lib/load.wgsl"
#include "lib/tensor_list.wgsl"
#include "attention/rows.wgsl"
#include "attention/steps.wgsl"
#include "attention/weights.wgsl"
#include "attention/mask.wgsl"
{{ tensor_list("row_tensor", ROW_TENSORS) }}
{{ tensor_list("col_tensor", COL_TENSORS) }}
{{ output("partials", "vec4<f32>") }}
#if ALWAYS_REDUCES
// The device has no bindings left for the results, so every tile has a slot, and reduce.wgsl stores them.
fn write_result(result: u32, row: u32, col: u32, cols: u32, values: Values) {}
#else
{{ tensor_list("result", RESULTS, are_outputs=true) }}
#endif
#if SUBGROUP_SPLITS > 1
#include "attention/merge.wgsl"
#else
fn put_partial(address: u32, four: vec4<f32>) { store_partials(address, four); }
fn get_partial(address: u32) -> vec4<f32> { return load_partials(address); }
#endif
#if MAIN_LOOP == "fma"
#include "attention/mma/fma.wgsl"
#else
#include "attention/mma/matrix.wgsl"
#endif

// The tensors of the rows and of the columns. The first two give the scores, and the second two do·v.
const Q_OR_K = 0u;
const DO_OR_V = 1u;
const HEAD_CHUNKS = HEAD_SIZE / PER_CHUNK;
const_assert HEAD_SIZE % 8u == 0u && THREAD_ROWS <= 4u && (HAS_FACTOR || !(HAS_MASK || HAS_SOFTCAP));

alias PerRow = array<f32, THREAD_ROWS>;
alias Scores = array<array<vec4<f32>, THREAD_VECTORS>, THREAD_ROWS>;
alias RowOperands = array<RowFragments, ROW_TENSOR_COUNT>;

fn in_every_row(value: f32) -> PerRow {
    var values: PerRow;
    @unroll for (var i = 0u; i < THREAD_ROWS; i++) { values[i] = value; }
    return values;
}

fn as_vector(values: PerRow) -> vec4<f32> { return vec4(values[0], values[1u % THREAD_ROWS], values[2u % THREAD_ROWS], values[3u % THREAD_ROWS]); }

fn as_rows(vector: vec4<f32>) -> PerRow {
    var values: PerRow;
    @unroll for (var i = 0u; i < THREAD_ROWS; i++) { values[i] = vector[i]; }
    return values;
}

fn combined(one: vec4<f32>, other: vec4<f32>, takes_max: bool) -> vec4<f32> { return select(one + other, max(one, other), takes_max); }
fn row_maxes(values: PerRow) -> PerRow { return as_rows(reduce_rows(as_vector(values), true)); }
fn row_sums(values: PerRow) -> PerRow { return as_rows(reduce_rows(as_vector(values), false)); }

// The largest of this thread's scores in each row.
fn own_maxes(scores: Scores) -> PerRow {
    var maxes: PerRow;
    @unroll for (var i = 0u; i < THREAD_ROWS; i++) {
        maxes[i] = max_of_four(scores[i][0]);
        @unroll for (var v = 0u; v < THREAD_VECTORS - 1u; v++) { maxes[i] = max(maxes[i], max_of_four(scores[i][v + 1u])); }
    }
    return maxes;
}

// Which of the columns `col` + VECTOR_COLS the thread's `i`th row sees.
fn sees(i: u32, col: u32, tile: Tile, step: Step) -> vec4<bool> {
    let seen = seen_from(position_of(tile.rows, thread_row(i)), tile.length);
    let positions = select(0x80000000u, col_position(step, col), has_col(tile, step, col)) + VECTOR_COLS;
    return (positions - seen.first < vec4(seen.end - seen.first)) & are_shown(mask_vector(tile, thread_row(i), step, col));
}
#if HAS_SOFTCAP

#include "attention/softcap.wgsl"
#endif

// With a soft cap, its slope at each of the step's scores, or zero at a hidden one.
var<private> slopes: Scores;

// q·k times the scale's factor, capped, plus the mask, and with HIDDEN in place of the scores that are hidden.
fn masked_scores(rows: RowOperands, loaded: Loaded, tile: Tile, step: Step, is_masked: bool) -> Scores {
    var scores = score(Q_OR_K, rows[Q_OR_K], loaded, tile, step);
    @unroll for (var i = 0u; i < select(0u, THREAD_ROWS, HAS_FACTOR); i++) {
        @unroll for (var v = 0u; v < THREAD_VECTORS; v++) {
            scores[i][v] *= params.factor;
            #if HAS_SOFTCAP
            let with_cap = capped(scores[i][v]);
            scores[i][v] = with_cap.scores;
            slopes[i][v] = with_cap.slopes;
            #endif
            // Every kernel must round a score alike, so none may fuse the factor with this sum.
            if HAS_MASK { scores[i][v] = plus_mask(opaque(scores[i][v]), mask_vector(tile, thread_row(i), step, vector_col(v))); }
        }
    }
    if is_masked {
        @unroll for (var v = 0u; v < THREAD_VECTORS; v++) {
            @unroll for (var i = 0u; i < THREAD_ROWS; i++) {
                let is_seen = sees(i, vector_col(v), tile, step);
                scores[i][v] = select(vec4(HIDDEN), scores[i][v], is_seen);
                if HAS_SOFTCAP { slopes[i][v] = select(vec4(0.0), slopes[i][v], is_seen); }
            }
        }
    }
    return scores;
}

// From the gradients of the capped scores to those of the scores before.
fn through_cap(capped_ds: Scores) -> Scores {
    var ds = capped_ds;
    @unroll for (var i = 0u; i < select(0u, THREAD_ROWS, HAS_SOFTCAP); i++) {
        @unroll for (var v = 0u; v < THREAD_VECTORS; v++) { ds[i][v] *= slopes[i][v]; }
    }
    return ds;
}

fn partial_at(result: u32, tile: Tile, row: u32, col: u32) -> u32 { return partial_address(tile.slot, row) + (result * HEAD_SIZE + col) / 4u; }

fn store_partial(result: u32, tile: Tile, row: u32, col: u32, values: Values) {
    // This folds away the work on rows that a fragment has and no tile does.
    if TILE_ROWS < BLOCK_M && row >= TILE_ROWS { return; }
    put_partial(partial_at(result, tile, row, col), values[0]);
    put_partial(partial_at(result, tile, row, col) + 1u, values[1]);
}

// Eight columns of a result's row, or of its partial sums.
fn store_values(result: u32, tile: Tile, row: u32, col: u32, values: Values) {
    if !has_row(tile.rows, row) || col >= HEAD_SIZE { return; }
    if tile.slot == NO_SLOT {
        write_result(result, result_row(tile.rows, row), col, HEAD_SIZE, values);
    } else {
        store_partial(result, tile, row, col, values);
    }
}

// With HAS_UNMASKED_LOOP, a stretch of unmasked steps takes a loop of its own, which has no branch: where branches meet,
// NVIDIA's compiler copies every score and sum to another register. `entry` says when that loop may be entered.
const AT_ONCE = 0u;
const AFTER_AN_UNMASKED_STEP = 1u;
const NEVER = 2u;

struct Mode { entry: u32, in_unmasked_loop: bool, is_masked: bool }

// Gives the next step.
fn take_step(state: ptr<function, State>, rows: RowOperands, tile: Tile, step: Step, entry: u32, in_unmasked_loop: bool) -> Step {
    let next = step_from(tile, step.first_segment + STEP_SEGMENTS);
    let loaded = before_step(tile, step, next);
    add_step(state, loaded, rows, tile, step, Mode(entry, in_unmasked_loop, !in_unmasked_loop && !is_unmasked(tile, step)));
    after_step(loaded);
    return next;
}

fn take_steps(state: ptr<function, State>, tile: Tile, entry: u32) {
    var step = step_from(tile, tile.segments.first);
    let loaded = load_first(tile, step);
    var rows: RowOperands;
    @unroll for (var tensor = 0u; tensor < ROW_TENSOR_COUNT; tensor++) { rows[tensor] = load_rows(tensor, tile); }
    before_loop(loaded);
    #if SUBGROUP_SPLITS > 1
    // A split of few steps would spend most of its time on those copies. So its first pass masks every step alike.
    if entry != NEVER {
        loop {
            let next = step_from(tile, step.first_segment + STEP_SEGMENTS);
            add_step(state, before_step(tile, step, next), rows, tile, step, Mode(AT_ONCE, false, true));
            step = next;
            if step.first_segment >= tile.segments.end { return; }
        }
    }
    #endif
    var may_enter = entry == AT_ONCE;
    loop {
        #if HAS_UNMASKED_LOOP and SUBGROUP_SPLITS == 1
        if entry != NEVER && may_enter && is_unmasked(tile, step) {
            loop {
                step = take_step(state, rows, tile, step, entry, true);
                if !is_unmasked(tile, step) { break; }
            }
            if step.first_segment >= tile.segments.end { break; }
        }
        may_enter |= is_unmasked(tile, step);
        #endif
        step = take_step(state, rows, tile, step, entry, false);
        if step.first_segment >= tile.segments.end { break; }
    }
}

// A workgroup has WORKGROUP_TILES items of one score matrix. If they are several, each has one subgroup. The workgroups
// of `params.swizzle` matrices take turns.
fn compute_tile(workgroup: vec3<u32>) {
    let matrix_groups = div_ceil(params.items, WORKGROUP_TILES);
    let first_matrix = workgroup_index(workgroup) / (params.swizzle * matrix_groups) * params.swizzle;
    let together = min(params.swizzle, params.matrices - first_matrix);
    let index = workgroup_index(workgroup) - first_matrix * matrix_groups;
    #if WORKGROUP_TILES > 1
    let item = index / together * WORKGROUP_TILES + thread.subgroup;
    if item >= params.items { return; }
    thread = Thread(thread.lane, 0u, thread.lane);
    #else
    let item = index / together;
    #endif
    let tile = tile_of(first_matrix + index % together, item);
    #if SUBGROUP_SPLITS > 1
    attend_together(tile);
    #else
    attend(tile);
    #endif
}
