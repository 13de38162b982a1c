//! How far a ratio of two times can be trusted. `docs/results.md` gives the reasoning.

use serde::Serialize;
use std::f64::consts::SQRT_2;

use crate::bench::results::{Device, Mode, Timing};
use crate::bench::statistics::summarize;

/// How often any interval of a comparison may miss.
const RISK: f64 = 0.05;
/// Fewer samples say nothing about their spread.
const FEWEST_SAMPLES: usize = 3;
/// Neighbouring samples are correlated, so a row never counts as more than this many.
const MOST_INDEPENDENT_SAMPLES: f64 = 4.0;
/// The 20% and 80% quantiles of a normal distribution lie this many deviations apart.
const QUANTILE_SPAN: f64 = 1.683;
const MOST_DRIFT: f64 = 0.1;
/// A normal deviation is 1.25 mean distances; bursts of load have longer tails. Fitted on lavapipe.
const SCATTER_PER_DISTANCE: f64 = 1.9;
/// A burst hits many cases, so this part of the scatter's variance stays in a mean. Fitted likewise.
const SHARED_SCATTER: f64 = 0.36;

/// The relative deviation of a row's samples, from quantiles so that outliers do not count.
fn spread(timing: &Timing) -> Option<f64> {
    let summary = summarize(&timing.samples_ms);
    let spread = (summary.q80_ms / summary.q20_ms).ln() / QUANTILE_SPAN;
    (timing.samples_ms.len() >= FEWEST_SAMPLES && spread.is_finite()).then_some(spread)
}

/// What is assumed of a clock. Like all errors here, these are deviations of a time's logarithm.
#[derive(Clone, Copy)]
struct Clock {
    least_drift: f64,
    /// Ratios that scatter more than this differ for real.
    most_scatter: f64,
}

impl Clock {
    const TIMESTAMPS: Self = Self { least_drift: 0.005, most_scatter: 0.03 };
    const WALL: Self = Self { least_drift: 0.03, most_scatter: 0.15 };
    /// Other programs take its cores for seconds at a time, which leaves a row's samples steady.
    const SHARED_CPU: Self = Self { least_drift: MOST_DRIFT, most_scatter: 0.7 };

    fn of(device: &Device, mode: Mode) -> Self {
        match (device.kind.as_str(), mode) {
            ("software" | "host", _) => Self::SHARED_CPU,
            (_, Mode::Wall) => Self::WALL,
            _ => Self::TIMESTAMPS,
        }
    }
}

/// The errors of one suite that a row's own samples cannot show.
#[derive(Clone, Copy)]
pub struct Noise {
    /// The variance of a shift of all ratios together.
    drift: f64,
    /// The variance of the ratios from case to case.
    scatter: f64,
}

impl Noise {
    /// `variants` holds, for each pair of variants, the old and new timing of each case.
    pub fn of_suite(devices: [&Device; 2], variants: &[Vec<[&Timing; 2]>]) -> Self {
        let (mut drift, mut most_scatter) = (0.0, 0.0f64);
        for (side, device) in devices.into_iter().enumerate() {
            let timings = || variants.iter().flatten().map(|pair| pair[side]);
            let clock = Clock::of(device, timings().next().map_or(Mode::Wall, |timing| timing.mode));
            // A device that is noisy within a run is taken to be as noisy between runs.
            let spreads: Vec<f64> = timings().filter_map(spread).collect();
            drift += summarize(&spreads).median_ms.clamp(clock.least_drift, MOST_DRIFT).powi(2);
            most_scatter = most_scatter.max(clock.most_scatter);
        }
        // One imagined case with the most scatter stands in where there are too few to tell.
        let (mut sum, mut count) = (most_scatter, 1);
        for cases in variants {
            let ratios: Vec<f64> = cases.iter().copied().map(log_ratio).collect();
            let centre = summarize(&ratios).median_ms;
            let distances = ratios.iter().map(|ratio| (ratio - centre).abs().min(2.0 * most_scatter));
            sum += SCATTER_PER_DISTANCE * distances.sum::<f64>();
            count += cases.len().saturating_sub(1);
        }
        Self { drift, scatter: (sum / count as f64).min(most_scatter).powi(2) }
    }
}

fn log_ratio([old, new]: [&Timing; 2]) -> f64 {
    new.summary.median_ms.ln() - old.summary.median_ms.ln()
}

/// The logarithm of a ratio of times, with the variances of its errors.
#[derive(Clone, Copy)]
pub struct Estimate {
    logarithm: f64,
    /// What averages out over cases. `None` if unknown.
    own: Option<f64>,
    /// What does not.
    shared: f64,
}

impl Estimate {
    pub fn new([old, new]: [&Timing; 2], noise: Noise) -> Self {
        // One measurement, as when a file is compared with itself: its errors cancel.
        if old == new {
            return Self { logarithm: 0.0, own: Some(0.0), shared: 0.0 };
        }
        let sampling = |timing: &Timing| {
            let independent = (timing.samples_ms.len() as f64 / 2.0).min(MOST_INDEPENDENT_SAMPLES);
            Some(spread(timing)?.powi(2) / independent)
        };
        let samplings = sampling(old).zip(sampling(new)).filter(|_| old.mode == new.mode);
        // Stalls only add time, so a change that the fastest samples do not share is in doubt.
        let of_fastest = (new.summary.min_ms / old.summary.min_ms).ln();
        let doubt = if of_fastest.is_finite() { (log_ratio([old, new]) - of_fastest) / 2.0 } else { 0.0 };
        let unshared = doubt.powi(2) + (1.0 - SHARED_SCATTER) * noise.scatter;
        Self {
            logarithm: log_ratio([old, new]),
            own: samplings.map(|(old, new)| old + new + unshared),
            shared: noise.drift + SHARED_SCATTER * noise.scatter,
        }
    }

    pub fn geometric_mean(estimates: &[Self]) -> Option<Self> {
        let count = estimates.len() as f64;
        let mean = |part: fn(&Self) -> f64| estimates.iter().map(part).sum::<f64>() / count;
        let own: Option<f64> = estimates.iter().map(|estimate| estimate.own).sum();
        (!estimates.is_empty()).then(|| Self {
            logarithm: mean(|estimate| estimate.logarithm),
            own: own.map(|sum| sum / count.powi(2)),
            shared: mean(|estimate| estimate.shared),
        })
    }

    /// The ratio is one of `judged` that a comparison gives a verdict on.
    pub fn to_ratio(self, judged: usize) -> Ratio {
        let interval = |risk: f64| {
            let reach = two_sided_normal_quantile(risk) * (self.own? + self.shared).sqrt();
            Some([-reach, reach].map(|offset| (self.logarithm + offset).exp()))
        };
        Ratio {
            value: self.logarithm.exp(),
            interval: interval(RISK),
            joint_interval: interval(RISK / judged.max(1) as f64),
        }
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
    /// Holds with 95% confidence.
    pub interval: Option<[f64; 2]>,
    /// All of a comparison's hold together with 95% confidence.
    pub joint_interval: Option<[f64; 2]>,
}
