//! Summaries of timing samples, and of their ratios.

use super::results::Summary;

/// NaN when there are no ratios.
pub fn geometric_mean(ratios: impl IntoIterator<Item = f64>) -> f64 {
    let (sum, count) =
        ratios.into_iter().fold((0.0, 0.0), |(sum, count), ratio| (sum + ratio.ln(), count + 1.0));
    (sum / count).exp()
}

/// All zeros when there are no samples.
pub fn summarize(samples_ms: &[f64]) -> Summary {
    if samples_ms.is_empty() {
        return Summary::default();
    }
    let mut sorted = samples_ms.to_vec();
    sorted.sort_by(f64::total_cmp);
    let count = sorted.len() as f64;
    let mean = sorted.iter().sum::<f64>() / count;
    let squares: f64 = sorted.iter().map(|sample| (sample - mean).powi(2)).sum();
    Summary {
        median_ms: quantile(&sorted, 0.5),
        mean_ms: mean,
        deviation_ms: (squares / (count - 1.0).max(1.0)).sqrt(),
        min_ms: quantile(&sorted, 0.0),
        max_ms: quantile(&sorted, 1.0),
        q20_ms: quantile(&sorted, 0.2),
        q80_ms: quantile(&sorted, 0.8),
    }
}

/// Interpolates linearly between the two nearest values, as NumPy and PyTorch do by default.
fn quantile(sorted: &[f64], share: f64) -> f64 {
    let position = share * (sorted.len() - 1) as f64;
    let below = sorted[position.floor() as usize];
    let above = sorted[position.ceil() as usize];
    below + (above - below) * position.fract()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn summary_matches_numpy() {
        let summary = summarize(&[8.0, 1.0, 4.0, 2.0]);
        assert_eq!((summary.min_ms, summary.max_ms), (1.0, 8.0));
        assert_eq!((summary.median_ms, summary.mean_ms), (3.0, 3.75));
        assert!((summary.q20_ms - 1.6).abs() < 1e-12);
        assert!((summary.q80_ms - 5.6).abs() < 1e-12);
        assert!((summary.deviation_ms - 3.095695936834452).abs() < 1e-12);
    }

    #[test]
    fn too_few_samples_give_no_nan() {
        assert_eq!(summarize(&[]), Summary::default());
        let single = summarize(&[2.0]);
        assert_eq!((single.q80_ms, single.deviation_ms), (2.0, 0.0));
    }
}
