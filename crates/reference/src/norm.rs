//! RMSNorm.

pub fn rms_norm(values: &[f64], weights: &[f64], epsilon: f32) -> Vec<f64> {
    let mean_square = values.iter().map(|value| value * value).sum::<f64>() / values.len() as f64;
    let scale = (mean_square + f64::from(epsilon)).sqrt().recip();
    values.iter().zip(weights).map(|(value, weight)| value * scale * weight).collect()
}
