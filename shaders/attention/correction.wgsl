// Makes the statistics (parts/statistics.wgsl) exact, from what the first dq kernel has measured, and judges its dq.
//
// A row's weights should sum to 1 and its ds to 0. What ds sums to instead, and what its rounding adds, reaches dq
// times a mean of the keys, and so at most times their largest norm.
//
// A workgroup owns ROW_BLOCK query rows of one head. Later ones each own as many keys, to find that norm.

#include "attention/parts/weights.wgsl"
#set reductions = [["rows", "vec4<f32>"]]
#include "common/team.wgsl"

const HEAD_SIZE = {{ head_size }}u;
// The typical relative error of a ds that is rounded for the matrix units, and the most that f16 loses of a small one.
const ROUNDING = {{ "0.0" if operands_are == "exact" else "2.2e-4" if dtype == "f16" else "1.8e-3" }};
const UNDERFLOW = {{ "0x1p-25f" if is_narrow else "0.0" }};
// Stands for a sum of squares that may have underflowed.
const LEAST_SQUARE = 1e-30;
const ANY_ERROR = 1e30;

struct Params {
    heads: u32,
    sharing: u32,
    queries: u32,
    keys: u32,
    first_offset: u32,
    first_peak: u32,
    first_error: u32,
    first_measure: u32,
    scale: f32,
}
#include "common/params.wgsl"
{{ input("dq") }}
{{ input("k") }}
{{ input("work", "vec4<f32>") }}
{{ output("statistics", "atomic<u32>") }}
#include "attention/parts/statistics.wgsl"

// Neighbouring threads share a row.
const ROW_LANES = THREADS / ROW_BLOCK;
var<workgroup> lane_squares: array<f32, THREADS>;

fn join_rows(one: vec4<f32>, other: vec4<f32>) -> vec4<f32> { return vec4(one.xy + other.xy, max(one.zw, other.zw)); }

fn word(quad: u32, index: u32) -> u32 { return atomicLoad(&statistics[4u * quad + index]); }
fn raise(key_head: u32, index: u32, size: f32) { atomicMax(&statistics[4u * key_head + index], bitcast<u32>(size)); }

fn load_pair(quad: u32, place: u32) -> vec2<f32> { return bitcast<vec2<f32>>(vec2(word(quad, place % 2u * 2u), word(quad, place % 2u * 2u + 1u))); }

fn store_pair(quad: u32, place: u32, pair: vec2<f32>) {
    store_statistics(4u * quad + place % 2u * 2u, bitcast<u32>(pair.x));
    store_statistics(4u * quad + place % 2u * 2u + 1u, bitcast<u32>(pair.y));
}

// Gives the squared error of the row's Σ ds, a bound on its |ds|, and 1 if its weights were off, or 2 if it has a peak.
fn correct(head: u32, place: u32) -> vec3<f32> {
    // The peak, and the sums of the weights, of ds and of its squares.
    let measure = load_work(params.first_measure + head * params.queries + place);
    let estimate = vec4(load_pair(offsets_at(head, place), place), load_pair(peaks_at(head, place), place));
    if is_empty(measure.y) && (measure.x == NO_PEAK || measure.x == 0.0) {
        store_pair(peaks_at(head, place), place, vec2(0.0));
        return vec3(0.0);
    }
    let mass = measure.y * exp2(-LOG2_LIFT) * two_to(-i32(estimate.w));
    let shortfall = measure.z / measure.y;
    // Hidden from the compiler, which would find that nothing is lost.
    let mean = bitcast<f32>(bitcast<u32>(estimate.y + shortfall) ^ hidden_zero());
    let gained = bitcast<f32>(bitcast<u32>(mean - estimate.y) ^ hidden_zero());
    store_pair(offsets_at(head, place), place, vec2(estimate.x - log2(mass), mean));
    // What is only the division's error is dropped, so that a row with one key has ds = 0.
    let lost = select(0.0, shortfall - gained, abs(shortfall - gained) > 0x1p-21f * abs(shortfall));
    store_pair(peaks_at(head, place), place, vec2(measure.x, lost));

    let norm = sqrt(measure.w + LEAST_SQUARE) / measure.y;
    let errors = vec3(shortfall, ROUNDING * norm, UNDERFLOW * f32(params.keys) / measure.y);
    let has_slopes = measure.z != 0.0 || measure.w != 0.0;
    let bound = norm + abs(shortfall);
    return vec3(
        select(0.0, dot(errors, errors) + LEAST_SQUARE, has_slopes),
        select(0.0, bound, is_finite(bound)),
        select(f32(abs(mass - 1.0) > DQ_TOLERANCE / 2.0), 2.0, estimate.z == NO_PEAK),
    );
}

@compute @workgroup_size(THREADS)
fn main({{ team_arguments }}) {
    let group = group_index(invocation.group);
    let thread = thread_index(invocation);
    let row_blocks = params.heads * div_ceil(params.queries, ROW_BLOCK);
    let has_keys = group >= row_blocks;
    let index = group - select(0u, row_blocks, has_keys);
    let head_blocks = div_ceil(select(params.queries, max(params.keys, 1u), has_keys), ROW_BLOCK);
    let head = index / head_blocks;
    let key_head = select(head / params.sharing, head, has_keys);
    let place = index % head_blocks * ROW_BLOCK + thread / ROW_LANES;
    var places = select(0u, params.queries, group < group_count());
    if has_keys && places > 0u { places = u32(clamp(bitcast<i32>(word(key_head, 0u)), 0, i32(params.keys))); }

    var squares = 0.0;
    for (var col = thread % ROW_LANES * 8u; col < HEAD_SIZE && place < places; col += ROW_LANES * 8u) {
        var values: Values;
        if has_keys {
            values = finite_part(read_k(k_row(head * params.keys + place), col, HEAD_SIZE)) * params.scale;
        } else {
            values = read_dq(dq_row(head * params.queries + place), col, HEAD_SIZE);
        }
        squares += dot_values(values, values);
    }
    lane_squares[thread] = squares;
    workgroupBarrier();

    // The squares of dq and of the errors, and the largest bound and mark.
    var own = vec4(squares, 0.0, 0.0, 0.0);
    if thread % ROW_LANES == 0u && place < places {
        if has_keys {
            for (var lane = 0u; lane < ROW_LANES; lane++) { own.z += lane_squares[thread + lane]; }
        } else {
            own = vec4(squares, correct(head, place));
        }
    }
    let rows = team_rows(own, thread);
    if thread != 0u || place >= places { return; }
    if has_keys {
        raise(key_head, 3u, sqrt(rows.z + LEAST_SQUARE));
        return;
    }
    let error = select(sqrt(rows.y) / sqrt(rows.x), 0.0, rows.y == 0.0);
    let is_known = rows.w == 0.0 && is_finite(rows.x) && is_finite(error);
    store_statistics(4u * error_at(head, place), bitcast<u32>(select(ANY_ERROR, error, is_known)));
    if rows.w == 2.0 { raise(key_head, 1u, 1.0); }
    raise(key_head, 2u, rows.z);
}
