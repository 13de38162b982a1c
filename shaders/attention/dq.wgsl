// With the weights p and ds = p · (do·v − do·o), dq = scale · Σ ds · k.
// q, do and dq are [B, H, M, d], and k and v are [B, Hkv, N, d]. A workgroup owns one tile of query rows.
//
// The first dq kernel has only estimates of each row's statistics, and MEASURES how far they are off. A second one, which
// IS_CAREFUL, runs after correction.wgsl. It computes dq again where the first has erred by too much, or has let a hidden
// NaN through.

#include "attention/gradient.wgsl"

const DQ = 0u;

struct State {
    acc: Accumulators,
    // Each row's (offset, mean, row max, extra); see statistics.wgsl.
    statistics: array<vec4<f32>, THREAD_ROWS>,
    // What is measured: this thread's sums of the weights, of ds and of its squares.
    sums: array<vec3<f32>, THREAD_ROWS>,
}

fn stored_statistics(tile: Tile, i: u32) -> vec4<f32> {
    let head = head_of(tile.rows, thread_row(i));
    let position = position_of(tile.rows, thread_row(i));
    let offsets = statistics_at(offsets_at(head, position));
    let maxes = statistics_at(maxes_at(head, position));
    return select(vec4(offsets.xy, maxes.xy), vec4(offsets.zw, maxes.zw), position % 2u == 1u);
}

#if MEASURES
// A running softmax for the rows whose max is not yet known. It leaves dq wrong, which is then computed again.
fn update_max(state: ptr<function, State>, tile: Tile, scores: Scores) {
    let maxes = row_maxes(own_maxes(scores));
    @unroll for (var i = 0u; i < THREAD_ROWS; i++) {
        if stored_statistics(tile, i).z == NO_MAX {
            let row_max = max(state.statistics[i].z, maxes[i]);
            let rescale = exp2((state.statistics[i].z - row_max) * params.rate);
            state.sums[i] *= vec3(rescale, rescale, rescale * rescale);
            state.statistics[i].z = row_max;
        }
    }
}

fn measure(state: ptr<function, State>, weights: Scores, ds: Scores, mode: Mode) {
    @unroll for (var i = 0u; i < THREAD_ROWS; i++) {
        @unroll for (var j = 0u; j < 4u * THREAD_VECTORS; j++) {
            state.sums[i].y += ds[i][j / 4u][j % 4u];
            state.sums[i].z = fma(ds[i][j / 4u][j % 4u], ds[i][j / 4u][j % 4u], state.sums[i].z);
        }
    }
    // Only f32 is precise enough to show that weights from a plain lse do not quite sum to 1.
    if IS_F32 || subtracts_max(mode) {
        @unroll for (var i = 0u; i < THREAD_ROWS; i++) {
            var four = weights[i][0];
            @unroll for (var v = 0u; v < THREAD_VECTORS - 1u; v++) { four += weights[i][v + 1u]; }
            state.sums[i].x += dot(vec4(1.0), four);
        }
    }
}

fn finish(tile: Tile, state: State) {
    var sums: array<PerRow, 3>;
    @unroll for (var kind = 0u; kind < 3u; kind++) {
        @unroll for (var i = 0u; i < THREAD_ROWS; i++) { sums[kind][i] = state.sums[i][kind]; }
        sums[kind] = row_sums(sums[kind]);
    }
    var factors = in_every_row(params.scale);
    @unroll for (var i = 0u; i < THREAD_ROWS; i++) {
        let row = thread_row(i);
        if leads_rows() && has_row(tile.rows, row) {
            let address = select(partial_address(tile.slot, row) + PARTIAL_CHUNKS - 1u, params.first_measure + row_number(tile.rows, row), tile.slot == NO_SLOT);
            store_partials(address, vec4(state.statistics[i].z, sums[0][i], sums[1][i], sums[2][i]));
        }
    }
    @unroll for (var i = 0u; i < select(0u, THREAD_ROWS, HAS_F16_WEIGHTS); i++) { factors[i] *= two_to(-i32(stored_statistics(tile, i).w)); }
    store_rows(DQ, tile, state.acc, factors);
}
#else
// What the matrix units drop of ds.
fn rounding_of(ds: vec4<f32>) -> vec4<f32> {
    return ds - select(round_to_element(ds), bitcast<vec4<f32>>(bitcast<vec4<u32>>(ds) & vec4(0xffff0000u)), TRUNCATES_WEIGHTS);
}

fn finish(tile: Tile, state: State) {
    store_rows(DQ, tile, state.acc, in_every_row(params.scale * two_to(-ds_exponent(tile))));
    restore_replaced(tile);
}
#endif

fn add_step(state: ptr<function, State>, unguarded: Loaded, rows: RowOperands, tile: Tile, step: Step, mode: Mode) {
    var loaded = unguarded;
    var weights = masked_scores(rows, loaded, tile, step, mode.is_masked);
    var ds = score(DO_OR_V, rows[DO_OR_V], loaded, tile, step);
    if subtracts_max(mode) {
        #if MEASURES
        update_max(state, tile, weights);
        #endif
        @unroll for (var v = 0u; v < THREAD_VECTORS; v++) {
            @unroll for (var i = 0u; i < THREAD_ROWS; i++) { weights[i][v] = less_max(weights[i][v], vec4(state.statistics[i].z)); }
        }
    }
    @unroll for (var v = 0u; v < THREAD_VECTORS; v++) {
        @unroll for (var i = 0u; i < THREAD_ROWS; i++) {
            let hidden = are_hidden(weights[i][v], mode);
            let p = exp2(fma(weights[i][v], vec4(params.rate), vec4(state.statistics[i].x)));
            var excess = ds[i][v] - state.statistics[i].y;
            if IS_CAREFUL { excess = opaque(excess) - state.statistics[i].w; }
            weights[i][v] = select(p, vec4(0.0), hidden);
            ds[i][v] = select(p * excess, vec4(0.0), hidden);
        }
    }
    #if MEASURES
    measure(state, weights, ds, mode);
    #else
    if mode.is_masked { loaded = guarded(loaded); }
    #endif
    ds = through_cap(ds);
    state.acc = add_weighted(Q_OR_K, state.acc, ds, loaded, tile, step);
    #if IS_CAREFUL and USES_MATRICES
    // Keys with a mean would magnify the rounding of ds, so what that drops is added too.
    @unroll for (var i = 0u; i < THREAD_ROWS; i++) {
        @unroll for (var v = 0u; v < THREAD_VECTORS; v++) { ds[i][v] = rounding_of(ds[i][v]); }
    }
    state.acc = add_weighted(Q_OR_K, state.acc, ds, loaded, tile, step);
    #endif
}

fn attend(tile: Tile) {
    prepare_vote();
    #if IS_CAREFUL
    var is_needed = false;
    @unroll for (var i = 0u; i < THREAD_ROWS; i++) {
        is_needed |= needs_care(tile.rows.key_head, head_of(tile.rows, thread_row(i)), position_of(tile.rows, thread_row(i)));
    }
    if !any_thread(is_needed) { return; }
    #endif
    var state = State();
    var has_max = false;
    @unroll for (var i = 0u; i < THREAD_ROWS; i++) {
        state.statistics[i] = stored_statistics(tile, i);
        state.statistics[i].x += select(f32(ds_exponent(tile)) - LOG2_TOP - LOG2_LIFT, state.statistics[i].w + LOG2_LIFT, MEASURES);
        has_max |= state.statistics[i].z != 0.0;
    }
    let entry = select(AT_ONCE, NEVER, any_thread(has_max));
    if tile.segments.first < tile.segments.end { take_steps(&state, tile, entry); }
    finish(tile, state);
}
