// What both kernels of the linear layer share: y[token, col] = scale · x[token] · w[col] + bias[col] + residual[token, col].
// x is [tokens, TERMS], bias is [n], and y and the residual are [tokens, n]. A dispatch binds `cols` rows of w, from
// `first_col` on. A `col` here counts from there.

struct Params { tokens: u32, n: u32, first_col: u32, cols: u32, scale: f32, epsilon: f32 }
@group(0) @binding(0) var<uniform> params: Params;
#set element = "vec4<f32>" if HAS_F32_OUTPUT else "vec4<u32>"
{{ input("x", "vec4<f32>" if HAS_NORM else "vec4<u32>") }}
{{ input("bias", element) if HAS_BIAS }}
{{ input("residual", element) if RESIDUAL == "given" }}
{{ output("y", element) }}

fn scaled_sums(sums: Values) -> Values { return sums * select(1.0, params.scale, HAS_SCALE); }

// Eight columns of the bias and the residual, added up.
fn addends(token: u32, col: u32) -> Values {
    var sum = Values();
    #if HAS_BIAS
    sum = read_bias(bias_row(0u), params.first_col + col, params.n);
    #endif
    #if RESIDUAL != "none"
    #set tensor = "residual" if RESIDUAL == "given" else "y"
    sum += read_{{ tensor }}({{ tensor }}_row(token), params.first_col + col, params.n);
    #endif
    return sum;
}

fn store_sums(token: u32, col: u32, sums: Values) { write_y(y_row(token), params.first_col + col, params.n, sums); }
