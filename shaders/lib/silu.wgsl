// The logistic function and SiLU, without overflow for any input.

// Below this, exp(-a) leaves the range of f32, and the true value is no more than a subnormal.
const SIGMOID_FLOOR = -87.0;

fn sigmoid(a: vec4<f32>) -> vec4<f32> {
    return select(1.0 / (1.0 + exp(-a)), vec4(0.0), a < vec4(SIGMOID_FLOOR));
}

fn silu(a: vec4<f32>) -> vec4<f32> { return a * sigmoid(a); }
