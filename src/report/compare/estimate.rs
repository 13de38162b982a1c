//! How far a ratio of two times can be trusted. `docs/results.md` gives the reasoning.

use serde::Serialize;
use std::f64::consts::SQRT_2;

use crate::bench::results::{Device, Timing};
use crate::bench::statistics::summarize;

/// How often any interval of a comparison may miss.
const RISK: f64 = 0.05;
/// Fewer samples say nothing about their spread.
const FEWEST_SAMPLES: usize = 3;
/// Neighbouring samples are correlated, so a row never counts as more than this many.
const MOST_INDEPENDENT_SAMPLES: f64 = 4.0;
/// The 20% and 80% quantiles of a normal distribution lie this many deviations apart.
const QUANTILE_SPAN: f64 = 1.683;

/// The relative deviation of a row's samples, from quantiles so that outliers do not count.
fn spread(timing: &Timing) -> Option<f64> {
    let summary = summarize(&timing.samples_ms);
    let spread = (summary.q80_ms / summary.q20_ms).ln() / QUANTILE_SPAN;
    (timing.samples_ms.len() >= FEWEST_SAMPLES && spread.is_finite()).then_some(spread)
}

/// How far the times of a suite move together from one run to the next, as a relative deviation.
///
/// One run cannot show that. A device that is noisy within a run is taken to be as noisy between runs.
pub fn drift<'a>(device: &Device, suite: impl Iterator<Item = &'a Timing>) -> f64 {
    let shares_the_cpu = matches!(device.kind.as_str(), "software" | "host");
    let least = if shares_the_cpu { 0.1 } else { 0.005 };
    let spreads: Vec<f64> = suite.filter_map(spread).collect();
    summarize(&spreads).median_ms.max(least)
}

/// The logarithm of a time or of a ratio of times, with the variances of its errors.
#[derive(Clone, Copy)]
pub struct Estimate {
    logarithm: f64,
    /// Its own, which averages out over cases. `None` if unknown.
    sampling: Option<f64>,
    /// Shared with the other cases of its run, which does not.
    drift: f64,
}

impl Estimate {
    pub fn of_median(timing: &Timing, drift: f64) -> Self {
        let independent = (timing.samples_ms.len() as f64 / 2.0).min(MOST_INDEPENDENT_SAMPLES);
        Self {
            logarithm: timing.summary.median_ms.ln(),
            sampling: spread(timing).map(|spread| spread.powi(2) / independent),
            drift: drift.powi(2),
        }
    }

    pub fn over(self, other: Self) -> Self {
        Self {
            logarithm: self.logarithm - other.logarithm,
            sampling: self.sampling.zip(other.sampling).map(|(a, b)| a + b),
            drift: self.drift + other.drift,
        }
    }

    pub fn without_interval(self) -> Self {
        Self { sampling: None, ..self }
    }

    pub fn geometric_mean(estimates: &[Self]) -> Option<Self> {
        let count = estimates.len() as f64;
        let mean = |part: fn(&Self) -> f64| estimates.iter().map(part).sum::<f64>() / count;
        let sampling: Option<f64> = estimates.iter().map(|estimate| estimate.sampling).sum();
        (!estimates.is_empty()).then(|| Self {
            logarithm: mean(|estimate| estimate.logarithm),
            sampling: sampling.map(|sum| sum / count.powi(2)),
            drift: mean(|estimate| estimate.drift),
        })
    }

    /// The interval is one of `intervals` that all hold together with 95% confidence.
    pub fn to_ratio(self, intervals: usize) -> Ratio {
        let deviations = two_sided_normal_quantile(RISK / intervals.max(1) as f64);
        let interval = self.sampling.map(|sampling| {
            let reach = deviations * (sampling + self.drift).sqrt();
            [-reach, reach].map(|offset| (self.logarithm + offset).exp())
        });
        Ratio { value: self.logarithm.exp(), interval }
    }
}

/// The distance from the mean, in deviations, that a normal value exceeds with this probability.
fn two_sided_normal_quantile(probability: f64) -> f64 {
    let (mut low, mut high) = (0.0, 10.0);
    while high - low > 1e-6 {
        let middle = (low + high) / 2.0;
        if libm::erfc(middle / SQRT_2) > probability {
            low = middle;
        } else {
            high = middle;
        }
    }
    high
}

/// New time over old time.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Ratio {
    pub value: f64,
    pub interval: Option<[f64; 2]>,
}
