// y[token] = the sum of its k rows of `partial`, in order, each times its weight if there are weights, and of its
// shared expert's result, if it has one. That one's weight, if it has a gate, follows the others.
// A thread owns eight neighbours in a row of y.

struct Params { tokens: u32, d: u32 }
@group(0) @binding(0) var<uniform> params: Params;
{{ input("partial", "vec4<f32>" if wide_partial else "vec4<u32>") }}
{{ input("pair_rows", "u32") }}
#if weighted
{{ input("weights", "f32") }}
#endif
#if adds_shared
{{ input("shared_partial", "vec4<f32>" if wide_partial else "vec4<u32>") }}
#endif
{{ output("y") }}

const CHOICES = {{ choices }}u;

fn term(token: u32, slot: u32, col: u32) -> Values {
    let row = load_pair_rows(token * CHOICES + slot);
    #if allows_absent
    if row == 0xffffffffu { return Values(); }
    #endif
    // Rows of `partial` are padded to whole eights, so the loads need no branch between them.
    let values = read_partial(partial_row(row), col, col + 8u);
    return values{{ " * load_weights(weights_row(token) + slot)" if weighted else "" }};
}

@compute @workgroup_size(256)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let index = group_index(id) * 256u + thread;
    let token = index / div_ceil(params.d, 8u);
    let col = index % div_ceil(params.d, 8u) * 8u;
    if token >= params.tokens { return; }
    var total = Values();
    #if adds_shared
    total = read_shared_partial(shared_partial_row(token), col, col + 8u){{ " * load_weights(weights_row(token) + CHOICES)" if gates_shared else "" }};
    #endif
    for (var slot = 0u; slot + 8u <= CHOICES; slot += 8u) {
        #for i in range(8 if choices >= 8 else 0)
        total += term(token, slot + {{ i }}u, col);
        #endfor
    }
    #for slot in range(choices // 8 * 8, choices)
    total += term(token, {{ slot }}u, col);
    #endfor
    write_y(y_row(token), col, params.d, total);
}
