// Makes the statistics (statistics.wgsl) exact, from what the first dq kernel has measured, and judges its dq.
//
// A row's weights should sum to 1 and its ds to 0. What ds sums to instead, and what its rounding adds, reaches dq
// times a mean of the keys, and so at most times their largest norm.
//
// dq is [B, H, M, d], and k is [B, Hkv, N, d]. A workgroup owns ROW_BLOCK query rows of one head, and to find that norm
// as many keys of some other.

#include "lib/team.wgsl"
#include "attention/weights.wgsl"
#include "attention/statistics.wgsl"
#include "attention/query_rows.wgsl"

// The typical relative error of a ds that is rounded for the matrix units, and the most that f16 loses of a small one.
const ROUNDING = select(0.0, select(1.8e-3, 2.2e-4, IS_F16), ROUNDS_WEIGHTS);
const UNDERFLOW = select(0.0, 0x1p-25f, HAS_F16_WEIGHTS);
// Stands for a sum of squares that may have underflowed.
const LEAST_SQUARE = 1e-30;
const ANY_ERROR = 1e30;

struct Params {
    heads: u32,
    sharing: u32,
    queries: u32,
    key_heads: u32,
    keys: u32,
    has_lengths: u32,
    first_offset: u32,
    first_max: u32,
    first_error: u32,
    first_measure: u32,
    scale: f32,
    magnitude: f32,
}
#include "lib/params.wgsl"
{{ input("dq") }}
{{ input("k") }}
{{ input("lengths", "i32") }}
{{ input("partials", "vec4<f32>") }}
{{ output("statistics", "atomic<u32>") }}
#if HAS_SINKS
{{ input("sinks", "f32") }}
fn sink_of(head: u32) -> f32 { return load_sinks(sinks_row(0u) + head % (params.key_heads * params.sharing)); }
#else
fn sink_of(head: u32) -> f32 { return 0.0; }
#endif

// Neighbouring threads share a row.
const ROW_THREADS = 4u;
const_assert THREADS == TEAM_SIZE && THREADS == ROW_THREADS * ROW_BLOCK;
var<workgroup> lane_squares: array<f32, THREADS>;

fn combine_rows(one: vec4<f32>, other: vec4<f32>) -> vec4<f32> { return vec4(one.xy + other.xy, max(one.zw, other.zw)); }
{{ team_reduction("team_rows", "vec4<f32>", combine="combine_rows", once=true) }}
{{ team_reduction("team_losses", "vec2<f32>", once=true) }}

fn word(chunk: u32, index: u32) -> u32 { return atomicLoad(&statistics[4u * chunk + index]); }
fn raise(key_head: u32, index: u32, size: f32) { atomicMax(&statistics[4u * key_head + index], bitcast<u32>(size)); }

fn load_pair(chunk: u32, position: u32) -> vec2<f32> { return bitcast<vec2<f32>>(vec2(word(chunk, position % 2u * 2u), word(chunk, position % 2u * 2u + 1u))); }

fn store_pair(chunk: u32, position: u32, pair: vec2<f32>) {
    store_statistics(4u * chunk + position % 2u * 2u, bitcast<u32>(pair.x));
    store_statistics(4u * chunk + position % 2u * 2u + 1u, bitcast<u32>(pair.y));
}

// Gives the squared error of the row's Σ ds, a bound on its |ds|, and by how much the rounding of `mean` exceeds what dk
// can bear. Last comes the row's part of dsinks.
fn correct(head: u32, position: u32) -> vec4<f32> {
    // The row max, and the sums of the weights, of ds and of its squares.
    var measure = load_partials(params.first_measure + head * params.queries + position);
    var estimate = vec4(load_pair(offsets_at(head, position), position), load_pair(maxes_at(head, position), position));
    let has_max = estimate.z == NO_MAX;
    let unit_sum = exp2(LOG2_LIFT) * two_to(i32(estimate.w));
    // The relative error of the sum of the weights.
    var sum_error = 0x1p-21f;
    // A sink is one more key, whose do·v is zero, and which the dq kernel has not measured.
    var sink_weight = 0.0;
    if HAS_SINKS && (!is_empty(measure.y) || !(IS_F32 || has_max)) {
        var excess = select(fma(sink_of(head), LOG2_E, estimate.x), fma(-measure.x, params.magnitude, sink_of(head)) * LOG2_E, has_max);
        if has_max && excess > 0.0 {
            // The weights then count from the sink.
            estimate.x -= min(excess, 1000.0);
            let rescale = exp2(-excess);
            measure *= vec4(1.0, rescale, rescale, rescale * rescale);
            excess = 0.0;
        }
        sink_weight = unit_sum * exp2(excess);
        measure += vec4(0.0, sink_weight, -sink_weight * estimate.y, 0.0);
    }
    if !IS_F32 && !has_max {
        measure.y = unit_sum;
        sum_error *= 1.0 + abs(estimate.x);
    }
    if is_empty(measure.y) {
        store_pair(maxes_at(head, position), position, vec2(0.0));
        return vec4(0.0);
    }
    if has_max { raise(head / params.sharing, 1u, 1.0); }
    let row_sum = measure.y / unit_sum;
    let shortfall = measure.z / measure.y;
    // Hidden from the compiler, which would find that nothing is lost.
    let mean = bitcast<f32>(bitcast<u32>(estimate.y + shortfall) ^ hidden_zero());
    let rest = shortfall - bitcast<f32>(bitcast<u32>(mean - estimate.y) ^ hidden_zero());
    // What is only the shortfall's own error is dropped, so that a row with one key has ds = 0.
    let lost = select(0.0, rest, abs(rest) > sum_error * abs(shortfall));
    store_pair(offsets_at(head, position), position, vec2(estimate.x - log2(row_sum) + (LOG2_LIFT + LOG2_TOP), mean));
    store_pair(maxes_at(head, position), position, vec2(measure.x, lost));

    let norm = sqrt(measure.w + LEAST_SQUARE) / measure.y;
    let errors = vec3(shortfall, ROUNDING * norm, UNDERFLOW * f32(params.keys) / measure.y);
    let error = select(0.0, dot(errors, errors) + LEAST_SQUARE, measure.z != 0.0 || measure.w != 0.0);
    let bound = norm + abs(shortfall);
    let excess_loss = lost * lost - DQ_TOLERANCE * DQ_TOLERANCE / 16.0 * max(norm * norm - shortfall * shortfall, 0.0);
    return vec4(
        select(error, ANY_ERROR, has_max || abs(row_sum - 1.0) > DQ_TOLERANCE / 2.0),
        select(0.0, bound, is_finite(bound)),
        select(0.0, excess_loss, is_finite(excess_loss)),
        -sink_weight / measure.y * mean,
    );
}

fn compute(group: u32, thread: u32) {
    let blocks = div_ceil(params.queries, ROW_BLOCK);
    let head = group / blocks;
    let position = group % blocks * ROW_BLOCK + thread / ROW_THREADS;
    let is_row = head < params.heads && position < params.queries;

    let key_blocks = div_ceil(max(params.keys, 1u), ROW_BLOCK);
    let key_head = group / key_blocks;
    let key = group % key_blocks * ROW_BLOCK + thread / ROW_THREADS;
    // The key heads' chunks come first.
    var is_key = key_head < params.first_offset && key < params.keys;
    if is_key && params.has_lengths != 0u { is_key = i32(key) < load_lengths(lengths_row(0u) + key_head / params.key_heads); }

    var squares = vec2(0.0);
    @unroll for (var first = 0u; first < HEAD_SIZE; first += 8u * ROW_THREADS) {
        let col = first + thread % ROW_THREADS * 8u;
        var dq = Values();
        var k = Values();
        if is_row && col < HEAD_SIZE { dq = read_dq(dq_row(query_row(head, position)) + col / PER_CHUNK, 0u, 8u); }
        if is_key && col < HEAD_SIZE { k = read_k(k_row(tensor_row(key_head, 1u, 0u, params.keys, key)) + col / PER_CHUNK, 0u, 8u); }
        k = finite_part(k) * params.scale;
        squares += vec2(dot_values(dq, dq), dot_values(k, k));
    }
    var own = vec4(0.0);
    if is_row && thread % ROW_THREADS == 0u { own = correct(head, position); }
    lane_squares[thread] = squares.y;
    workgroupBarrier();
    let first = thread - thread % ROW_THREADS;
    let of_key = (lane_squares[first] + lane_squares[first + 1u]) + (lane_squares[first + 2u] + lane_squares[first + 3u]);

    // The squares of dq and of the errors, the largest bound on |ds|, and the largest squared norm of a key.
    let rows = team_rows(vec4(squares.x, own.xy, of_key));
    let losses = team_losses(vec2(own.z, select(0.0, own.w, HAS_SINKS)));
    if thread != 0u { return; }
    if is_key { raise(key_head, 3u, sqrt(rows.w + LEAST_SQUARE)); }
    if !is_row { return; }
    // Rows that nearly pick one key have a ds far below do·o.
    if losses.x > 0.0 { raise(head / params.sharing, 1u, 1.0); }
    let error = select(sqrt(rows.y) / sqrt(rows.x), 0.0, rows.y == 0.0);
    let is_known = rows.y < ANY_ERROR && is_finite(rows.x) && is_finite(error);
    store_statistics(4u * error_at(head, position), bitcast<u32>(select(ANY_ERROR, error, is_known)));
    if HAS_SINKS { store_statistics(4u * error_at(head, position) + 1u, bitcast<u32>(losses.y)); }
    if HAS_F16_WEIGHTS { raise(head / params.sharing, 2u, rows.z); }
}
