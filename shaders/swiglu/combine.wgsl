// y[token] = Σ weight · partial[row] over the token's CHOICES rows, in order, plus its shared expert's result and residual, if any.
// partial is [tokens · CHOICES, d] in sorted order, pair_rows gives each pair's row, and y is [tokens, d]. A token's
// weights are one row, in which the shared expert's comes last. A thread owns eight neighbours in a row of y.

#include "swiglu/partial.wgsl"

struct Params { tokens: u32, d: u32 }
@group(0) @binding(0) var<uniform> params: Params;
{{ partial_input("partial") }}
{{ input("pair_rows", "u32") }}
{{ input("residual", "vec4<f32>") if ADDS_RESIDUAL }}
{{ output("y", "vec4<f32>" if ADDS_RESIDUAL else "vec4<u32>") }}

#if IS_WEIGHTED
{{ input("weights", "f32") }}
fn weighted(values: Values, token: u32, slot: u32) -> Values { return values * load_weights(weights_row(token) + slot); }
#else
fn weighted(values: Values, token: u32, slot: u32) -> Values { return values; }
#endif

#if ADDS_SHARED
{{ partial_input("shared_partial") }}

fn shared_term(token: u32, col: u32) -> Values {
    let values = get_shared_partial(token, col, first_of_shared_partial(token, col));
    if GATES_SHARED { return weighted(values, token, CHOICES); }
    return values;
}
#else
fn shared_term(token: u32, col: u32) -> Values { return Values(); }
#endif

// The choices whose loads are in flight together.
const TOGETHER = clamp(CHOICES, 1u, 8u);
const ABSENT = 0xffffffffu;

// Adds up to TOGETHER choices from `first` on.
fn with_terms(before: Values, token: u32, first: u32, count: u32, col: u32) -> Values {
    var rows: array<u32, TOGETHER>;
    var chunks: array<vec4<u32>, TOGETHER>;
    @unroll for (var i = 0u; i < TOGETHER; i++) {
        if i < count { rows[i] = load_pair_rows(token * CHOICES + first + i); }
        if i < count && !(ALLOWS_ABSENT && rows[i] == ABSENT) { chunks[i] = first_of_partial(rows[i], col); }
    }
    var total = before;
    @unroll for (var i = 0u; i < TOGETHER; i++) {
        if i < count && !(ALLOWS_ABSENT && rows[i] == ABSENT) { total += weighted(get_partial(rows[i], col, chunks[i]), token, first + i); }
    }
    return total;
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let index = workgroup_index(id) * THREADS + thread;
    let token = index / div_ceil(params.d, 8u);
    let col = index % div_ceil(params.d, 8u) * 8u;
    if token >= params.tokens { return; }
    var total = shared_term(token, col);
    for (var slot = 0u; slot + TOGETHER <= CHOICES; slot += TOGETHER) { total = with_terms(total, token, slot, TOGETHER, col); }
    #if CHOICES > 8 and CHOICES % 8
    total = with_terms(total, token, CHOICES - CHOICES % TOGETHER, CHOICES % TOGETHER, col);
    #endif
    #if ADDS_RESIDUAL
    total += read_residual(residual_row(token), col, params.d);
    #endif
    write_y(y_row(token), col, params.d, total);
}
