// y[token] = Σ weight · partial[row] over the token's CHOICES rows, in order, plus its shared expert's result and residual, if any.
// partial is [tokens · CHOICES, d] in sorted order, pair_rows gives each pair's row, and y is [tokens, d]. A token's
// weights are one row, in which the shared expert's comes last. A thread owns eight neighbours in a row of y.

struct Params { tokens: u32, d: u32 }
@group(0) @binding(0) var<uniform> params: Params;
{{ input("partial", "vec4<f32>" if HAS_F32_PARTIALS else "vec4<u32>") }}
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
{{ input("shared_partial", "vec4<f32>" if HAS_F32_PARTIALS else "vec4<u32>") }}

fn shared_term(token: u32, col: u32) -> Values {
    let values = read_shared_partial(shared_partial_row(token), col, col + 8u);
    if GATES_SHARED { return weighted(values, token, CHOICES); }
    return values;
}
#else
fn shared_term(token: u32, col: u32) -> Values { return Values(); }
#endif

fn term(token: u32, slot: u32, col: u32) -> Values {
    let row = load_pair_rows(token * CHOICES + slot);
    if ALLOWS_ABSENT && row == 0xffffffffu { return Values(); }
    // Rows of `partial` are padded to whole eights, so the loads need no branch between them.
    return weighted(read_partial(partial_row(row), col, col + 8u), token, slot);
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let index = workgroup_index(id) * THREADS + thread;
    let token = index / div_ceil(params.d, 8u);
    let col = index % div_ceil(params.d, 8u) * 8u;
    if token >= params.tokens { return; }
    var total = shared_term(token, col);
    for (var slot = 0u; slot + 8u <= CHOICES; slot += 8u) {
        @unroll for (var i = 0u; i < select(0u, 8u, CHOICES >= 8u); i++) { total += term(token, slot + i, col); }
    }
    @unroll for (var i = 0u; i < CHOICES % 8u; i++) { total += term(token, CHOICES / 8u * 8u + i, col); }
    #if ADDS_RESIDUAL
    total += read_residual(residual_row(token), col, params.d);
    #endif
    write_y(y_row(token), col, params.d, total);
}
