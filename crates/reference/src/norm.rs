//! RMSNorm.

use wgsparse_gpu::DType;

use crate::noise::{FORMULA_ERROR, Line, Noisy};

/// As the operand of a product, for which a kernel may have stored it in `dtype`.
pub(crate) fn noisy_rms_norm(values: &[f64], weights: &[f64], epsilon: f32, dtype: DType) -> Line {
    let stored = |value: f64| Noisy { value, noise: FORMULA_ERROR * value.abs() }.stored(dtype);
    Line::noisy(&rms_norm(values, weights, epsilon).into_iter().map(stored).collect::<Vec<_>>())
}

pub fn rms_norm(values: &[f64], weights: &[f64], epsilon: f32) -> Vec<f64> {
    let mean_square = values.iter().map(|value| value * value).sum::<f64>() / values.len() as f64;
    let scale = (mean_square + f64::from(epsilon)).sqrt().recip();
    values.iter().zip(weights).map(|(value, weight)| value * scale * weight).collect()
}
