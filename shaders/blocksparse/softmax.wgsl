// y = softmax(scale·a + rel[z, h, m, L − 1 − m + n]) over the stored entries of each row m.
//
// a and y are [Z, nnz, BLOCK, BLOCK], and rel is [Z, H, rows, L]. A team owns one row. Each lane keeps LANE_VECTORS
// vectors in registers, so the row is read once. If that is zero, the row is read three times.

#set inputs, result = ["a"], "y"
#include "lib/softmax.wgsl"
#include "lib/team.wgsl"
#include "blocksparse/softmax_row.wgsl"
{{ team_reduction("team_max", "RowMax", combine="larger", once=true) }}
{{ team_reduction("team_sum", "f32", once=true) }}

// The two terms stay apart until the row max is subtracted from each: rounding a logit near −20000 would cost three digits.
struct Logits { a: Values, rel: Values }

#if IS_RELATIVE
{{ input("rel") }}
fn relative_term(row: Row, n: u32) -> f32 {
    // An index below zero wraps round to one past the width.
    let index = params.rel_width - 1u - row.m + n;
    return select(0.0, rel_element(rel_row(row.dense), min(index, params.rel_width - 1u)), index < params.rel_width);
}

// (logit, a, rel) of the largest logit.
alias RowMax = vec3<f32>;

fn larger(left: RowMax, right: RowMax) -> RowMax {
    let ahead = right > left;
    let level = right == left;
    return select(left, right, ahead.x || (level.x && (ahead.y || (level.y && ahead.z))));
}

fn max_of(logits: Logits) -> RowMax {
    let sums = logits.a * params.magnitude + logits.rel;
    var row_max = RowMax(minus_infinity());
    @unroll for (var i = 0u; i < 8u; i++) {
        row_max = larger(row_max, RowMax(sums[i / 4u][i % 4u], logits.a[i / 4u][i % 4u], logits.rel[i / 4u][i % 4u]));
    }
    return row_max;
}

fn weigh(logits: Logits, row_max: RowMax) -> Values {
    return exponentials((logits.a - splat(pivot_of(row_max.y))) * params.magnitude + (logits.rel - splat(pivot_of(row_max.z))));
}
#else
alias RowMax = f32;
fn relative_term(row: Row, n: u32) -> f32 { return 0.0; }
fn larger(left: f32, right: f32) -> f32 { return max(left, right); }
fn max_of(logits: Logits) -> f32 { return largest(logits.a); }
fn weigh(logits: Logits, row_max: f32) -> Values { return exponentials((logits.a - splat(pivot_of(row_max))) * params.magnitude); }
#endif

fn fetch(row: Row, vector: Vector) -> Logits {
    var stored = read_vector_a(vector);
    if !IS_SCALE_POSITIVE { stored *= params.sign; }
    var terms: Values;
    @unroll for (var i = 0u; i < 8u; i++) { terms[i / 4u][i % 4u] = relative_term(row, vector.n + i / 4u * HALF_STRIDE + i % 4u); }
    return Logits(masked(vector, stored, minus_infinity()), terms);
}

fn store_weights(vector: Vector, weights: Values) {
    if IS_CAUSAL { write_vector(vector, masked(vector, weights, 0.0)); } else { write_vector(vector, weights); }
}

fn compute(team: u32, lane: u32) {
    let row = find_row(team);
    var row_max = RowMax(minus_infinity());
    var row_sum = 0.0;
    #if LANE_VECTORS
    var vectors: array<Vector, LANE_VECTORS>;
    var logits: array<Logits, LANE_VECTORS>;
    var weights: array<Values, LANE_VECTORS>;
    @unroll for (var i = 0u; i < LANE_VECTORS; i++) {
        vectors[i] = find_vector(row, lane + i * TEAM_SIZE);
        logits[i] = fetch(row, vectors[i]);
    }
    @unroll for (var i = 0u; i < LANE_VECTORS; i++) { row_max = larger(row_max, max_of(logits[i])); }
    row_max = team_max(row_max);
    @unroll for (var i = 0u; i < LANE_VECTORS; i++) {
        if lane + i * TEAM_SIZE < row.vectors {
            weights[i] = weigh(logits[i], row_max);
            row_sum += total(weights[i]);
        }
    }
    let factor = inverse_or_zero(team_sum(row_sum));
    @unroll for (var i = 0u; i < LANE_VECTORS; i++) {
        if row.exists && lane + i * TEAM_SIZE < row.vectors { store_weights(vectors[i], weights[i] * factor); }
    }
    #else
    for (var i = lane; i < row.vectors; i += TEAM_SIZE) { row_max = larger(row_max, max_of(fetch(row, find_vector(row, i)))); }
    row_max = team_max(row_max);
    for (var i = lane; i < row.vectors; i += TEAM_SIZE) { row_sum += total(weigh(fetch(row, find_vector(row, i)), row_max)); }
    let factor = inverse_or_zero(team_sum(row_sum));
    for (var i = lane; row.exists && i < row.vectors; i += TEAM_SIZE) {
        let vector = find_vector(row, i);
        store_weights(vector, weigh(fetch(row, vector), row_max) * factor);
    }
    #endif
}
