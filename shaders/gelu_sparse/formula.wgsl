// The gate's arithmetic. R, which rounds to the element type, is round_to_element.

// R(R(μ) + R(R(σ)·m)), from (μ, σ).
fn cutoff_from(statistics: vec2<f32>, multiplier: f32) -> f32 {
    let rounded = round_to_element(statistics.xyxy);
    return round_to_element(rounded.x + round_to_element(rounded.yyyy * multiplier)).x;
}

// gelu(z) = z·(1 − tail), for z ≥ 0. Rounding errors fall on the small tail, and no step overflows.
fn gelu(z: vec4<f32>) -> vec4<f32> {
    // From here on the tail is too small to show in f32.
    let t = min(z, vec4(6.0));
    #if approximate is undefined or approximate == "tanh"
    // ½(1 − tanh w) = e / (1 + e) with e = exp(−2w).
    let e = exp2(t * (-2.3022082 - 0.10294324 * (t * t)));
    #if IS_F32
    return z * (1.0 - e / (1.0 + e));
    #else
    // Fewer steps, whose larger error does not show in 16 bits.
    return z / (1.0 + e);
    #endif
    #else
    // A minimax fit of log2 ½erfc(t/√2), which gives the tail to within 1.4e-8.
    var exponent = vec4(-2.8350455e-6);
    #for coefficient in ["3.9379007e-5", "-1.8618534e-4", "-1.3692654e-4", "0.0070634102", "-0.052496172", "-0.4592082", "-1.1511052", "-1.0"]
    exponent = exponent * t + {{ coefficient }};
    #endfor
    return z * (1.0 - exp2(exponent));
    #endif
}
