//! RoPE, with the norm and the clip before it.

use wgsparse_ops::rope::{Config, NormOver, Pairs};

use crate::norm::rms_norm;

/// One token's queries, keys and values, from those that its projections give.
pub fn rotate(config: &Config, qkv: &[f64], norm: &[f64], position: usize) -> [Vec<f64>; 3] {
    let (d, pairs) = (config.head_size(), config.frequencies.len());
    let (q_end, k_end) = (config.heads * d, (config.heads + config.key_heads) * d);
    let bound = config.clip.map_or(f64::INFINITY, f64::from);
    let clipped =
        |values: &[f64]| -> Vec<f64> { values.iter().map(|value| value.clamp(-bound, bound)).collect() };
    let rotated = |cols: std::ops::Range<usize>| {
        let mut values = qkv[cols.clone()].to_vec();
        if let Some((over, epsilon)) = config.norm {
            let length = if over == NormOver::Heads { d } else { cols.len() };
            let parts = values.chunks(length).zip(norm[cols].chunks(length));
            values = parts.flat_map(|(part, weights)| rms_norm(part, weights, epsilon)).collect();
        }
        values = clipped(&values);
        for head in values.chunks_mut(d) {
            for (pair, frequency) in config.frequencies.iter().enumerate() {
                let [a, b] = if config.pairs == Pairs::Halves {
                    [pair, pair + pairs]
                } else {
                    [2 * pair, 2 * pair + 1]
                };
                let (sine, cosine) = (position as f64 * frequency).sin_cos();
                let [x, y] = [head[a], head[b]].map(|value| value * f64::from(config.magnitude));
                (head[a], head[b]) = (x * cosine - y * sine, y * cosine + x * sine);
            }
        }
        values
    };
    [rotated(0..q_end), rotated(q_end..k_end), clipped(&qkv[k_end..])]
}
