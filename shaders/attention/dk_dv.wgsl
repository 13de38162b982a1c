// With the weights p and ds = p · (do·v − do·o), dv = Σ p · do and dk = scale · Σ ds · q. A kernel has one or both.
// k, v, dk and dv are [B, Hkv, N, d], and q and do are [B, H, M, d]. A workgroup owns one tile of keys, so here the rows of
// the scores are keys, and their columns are query rows.

#include "attention/gradient.wgsl"

const DV = 0u;
const DK = RESULT_COUNT - 1u;

// `ds_factor` leads from weights at the top of their range to ds at the top of its own.
struct State { acc: array<Accumulators, RESULT_COUNT>, ds_factor: f32 }

// The (offset, mean) of the query rows `col` and `col` + 1.
fn load_offsets(tile: Tile, step: Step, col: u32) -> vec4<f32> {
    return statistics_at(offsets_at(col_head(tile, step, col), loaded_position(tile, step, col)));
}

// Their (row max, extra).
fn load_maxes(tile: Tile, step: Step, col: u32) -> vec4<f32> {
    return statistics_at(maxes_at(col_head(tile, step, col), loaded_position(tile, step, col)));
}

// From two pairs of columns to the first and the second number of all four.
fn firsts(one: vec4<f32>, other: vec4<f32>) -> vec4<f32> { return vec4(one.xz, other.xz); }
fn seconds(one: vec4<f32>, other: vec4<f32>) -> vec4<f32> { return vec4(one.yw, other.yw); }

fn add_step(state: ptr<function, State>, unguarded: Loaded, rows: RowOperands, tile: Tile, step: Step, mode: Mode) {
    var loaded = unguarded;
    var weights = masked_scores(rows, loaded, tile, step, mode.is_masked);
    #if HAS_DK
    var ds = score(DO_OR_V, rows[DO_OR_V], loaded, tile, step);
    #else
    var ds = Scores();
    #endif
    if subtracts_max(mode) {
        @unroll for (var v = 0u; v < THREAD_VECTORS; v++) {
            let maxes = firsts(load_maxes(tile, step, vector_col(v)), load_maxes(tile, step, vector_col(v) + VECTOR_COLS.z));
            @unroll for (var i = 0u; i < THREAD_ROWS; i++) { weights[i][v] = less_max(weights[i][v], maxes); }
        }
    }
    let factor = select(1.0, state.ds_factor, HAS_F16_WEIGHTS);
    @unroll for (var v = 0u; v < THREAD_VECTORS; v++) {
        let one = loaded_offsets(tile, step, vector_col(v));
        let other = loaded_offsets(tile, step, vector_col(v) + VECTOR_COLS.z);
        let means = seconds(one, other) * factor;
        var extras = vec4(0.0);
        if subtracts_max(mode) { extras = seconds(load_maxes(tile, step, vector_col(v)), load_maxes(tile, step, vector_col(v) + VECTOR_COLS.z)) * factor; }
        @unroll for (var i = 0u; i < THREAD_ROWS; i++) {
            let hidden = are_hidden(weights[i][v], mode);
            let p = exp2(fma(weights[i][v], vec4(params.rate), firsts(one, other)));
            var excess = select(ds[i][v] - means, fma(ds[i][v], vec4(factor), -means), HAS_F16_WEIGHTS);
            if !mode.in_unmasked_loop { excess = opaque(excess) - extras; }
            weights[i][v] = select(p, vec4(0.0), hidden);
            ds[i][v] = select(p * excess, vec4(0.0), hidden);
        }
    }
    if mode.is_masked { loaded = guarded(loaded); }
    #if HAS_DV
    state.acc[DV] = add_weighted(DO_OR_V, state.acc[DV], weights, loaded, tile, step);
    #endif
    #if HAS_DK
    state.acc[DK] = add_weighted(Q_OR_K, state.acc[DK], through_cap(ds), loaded, tile, step);
    #endif
}

fn attend(tile: Tile) {
    prepare_vote();
    var state = State();
    state.ds_factor = two_to(ds_exponent(tile) - i32(LOG2_TOP));
    let entry = select(AT_ONCE, NEVER, load_statistics(tile.rows.key_head).y != 0);
    if tile.segments.first < tile.segments.end { take_steps(&state, tile, entry); }
    @unroll for (var result = 0u; result < RESULT_COUNT; result++) {
        let factor = select(params.scale * two_to(-ds_exponent(tile)), exp2(-LOG2_TOP), HAS_DV && result == DV);
        store_rows(result, tile, state.acc[result], in_every_row(factor));
    }
    restore_replaced(tile);
}
