// The gate's element-wise steps, and the load of u. R, which rounds to the element type, is round_to_element.
// The kernel supplies x and width(), which is d.
const_assert SKEW < 16u && SKEW % 2u == 0u;

// R(R(μ) + R(R(σ)·m)), from (μ, σ).
fn cutoff_from(statistics: vec2<f32>, multiplier: f32) -> f32 {
    let rounded = round_to_element(statistics.xyxy);
    return round_to_element(rounded.x + round_to_element(rounded.yyyy * multiplier)).x;
}

// gelu(z) = z·(1 − tail), for z ≥ 0. Rounding errors fall on the small tail, and no step overflows.
fn gelu(z: vec4<f32>) -> vec4<f32> {
    // From here on the tail is too small to show in f32.
    let t = min(z, vec4(6.0));
    if IS_TANH {
        // ½(1 − tanh w) = e / (1 + e) with e = exp(−2w). The shorter form has a larger error, which 16 bits do not show.
        let e = exp2(t * (-2.3022082 - 0.10294324 * (t * t)));
        return select(z / (1.0 + e), z * (1.0 - e / (1.0 + e)), IS_F32);
    }
    // A minimax fit of log2 ½erfc(t/√2), which gives the tail to within 1.4e-8.
    const FIT = array(3.9379007e-5f, -1.8618534e-4, -1.3692654e-4, 0.0070634102, -0.052496172, -0.4592082, -1.1511052, -1.0);
    var exponent = vec4(-2.8350455e-6);
    @unroll for (var i = 0u; i < 8u; i++) { exponent = exponent * t + FIT[i]; }
    return z * (1.0 - exp2(exponent));
}

// The chunk of u that lies beside chunk `index` of g, in the row at address `row`. u starts SKEW bytes into a chunk of x.
fn up_chunk(row: u32, index: u32) -> vec4<u32> {
    let first = width() / PER_CHUNK + index;
    let low = load_x(row + first);
    if SKEW == 0u { return low; }
    let high = load_x(row + min(first + 1u, (2u * width() - 1u) / PER_CHUNK));
    let words = array(low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w);
    let chunk = vec4(words[SKEW / 4u], words[SKEW / 4u + 1u], words[SKEW / 4u + 2u], words[SKEW / 4u + 3u]);
    return select((chunk >> vec4(16u)) | (vec4(chunk.yzw, words[SKEW / 4u + 4u]) << vec4(16u)), chunk, SKEW % 4u == 0u);
}
