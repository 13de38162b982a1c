//! How far a ratio of two times can be trusted. `docs/results.md` gives the reasoning.

use serde::Serialize;
use std::f64::consts::{FRAC_PI_2, SQRT_2};

use crate::measure::results::{Device, Mode, Summary, Timing};
use crate::measure::statistics::summarize;

/// How often any interval of a comparison may miss.
const RISK: f64 = 0.05;
/// Fewer samples say nothing about their spread.
const FEWEST_SAMPLES: usize = 3;
/// The 20% and 80% quantiles of a normal distribution lie this many deviations apart.
const QUANTILE_SPAN: f64 = 1.683;
/// Wall times that spread more than this are mostly the host's work, not the GPU's.
const MOST_GPU_BOUND_SPREAD: f64 = 0.05;

/// The relative deviation of a row's samples, from quantiles so that outliers do not count.
fn spread(timing: &Timing) -> Option<f64> {
    let summary = summarize(&timing.samples_ms);
    let spread = (summary.q80_ms / summary.q20_ms).ln() / QUANTILE_SPAN;
    (timing.samples_ms.len() >= FEWEST_SAMPLES && spread.is_finite()).then_some(spread)
}

/// How a clock's times differ between repeated runs. Like all errors here, in deviations of a time's logarithm.
#[derive(Clone, Copy)]
struct Clock {
    /// Of a run as a whole.
    drift: f64,
    /// Neighbouring samples are correlated, so a row never counts as more than this many.
    most_independent_samples: f64,
    /// The scatter of ratios where there are too few cases to tell.
    usual_scatter: f64,
    /// Ratios that scatter more than this differ for real.
    most_scatter: f64,
    /// A normal deviation is 1.25 mean distances; bursts of load have longer tails.
    scatter_per_distance: f64,
    /// A burst hits many cases, so this part of the scatter's variance stays in a mean.
    shared_scatter: f64,
    /// The time of a row that nothing stalled.
    unstalled_ms: fn(&Summary) -> f64,
}

impl Clock {
    /// Fitted to runs on several H200s, as is the next.
    const TIMESTAMPS: Self = Self {
        drift: 0.003,
        most_independent_samples: 32.0,
        usual_scatter: 0.01,
        most_scatter: 0.02,
        scatter_per_distance: 1.25,
        shared_scatter: 0.0,
        // A lone timestamp can be early as well as late.
        unstalled_ms: |summary| summary.q20_ms,
    };
    const GPU_BOUND_WALL: Self =
        Self { drift: 0.005, most_scatter: 0.05, unstalled_ms: |summary| summary.min_ms, ..Self::TIMESTAMPS };
    /// Other programs take its cores for seconds at a time, which leaves a row's samples steady. Fitted on lavapipe.
    const SHARED_CPU: Self = Self {
        drift: 0.1,
        most_independent_samples: 6.0,
        usual_scatter: 0.7,
        most_scatter: 0.7,
        scatter_per_distance: 1.9,
        shared_scatter: 0.36,
        unstalled_ms: |summary| summary.min_ms,
    };

    fn of(device: &Device, timings: &[&Timing]) -> Self {
        let spreads: Vec<f64> = timings.iter().copied().filter_map(spread).collect();
        match device.is_cpu() {
            false if timings.iter().all(|timing| timing.mode != Mode::Wall) => Self::TIMESTAMPS,
            false if summarize(&spreads).median_ms <= MOST_GPU_BOUND_SPREAD => Self::GPU_BOUND_WALL,
            _ => Self::SHARED_CPU,
        }
    }
}

/// The errors of one suite that a row's own samples cannot show.
#[derive(Clone, Copy)]
pub struct Noise {
    /// The noisier of the two sides'.
    clock: Clock,
    /// The variance of a shift of all ratios together.
    drift: f64,
    /// The variance of the ratios from case to case.
    scatter: f64,
}

impl Noise {
    /// `variants` holds, for each pair of variants, the old and new timing of each case.
    pub fn of_suite(devices: [&Device; 2], variants: &[Vec<[&Timing; 2]>]) -> Self {
        let timings = |side: usize| variants.iter().flatten().map(|pair| pair[side]).collect::<Vec<_>>();
        let [old, new] = [0, 1].map(|side| Clock::of(devices[side], &timings(side)));
        let clock = if old.drift > new.drift { old } else { new };
        // One imagined case with the usual scatter stands in where there are few.
        let (mut sum, mut count) = (clock.usual_scatter, 1);
        for cases in variants {
            let ratios: Vec<f64> = cases.iter().copied().map(log_ratio).collect();
            let centre = summarize(&ratios).median_ms;
            let distances = ratios.iter().map(|ratio| (ratio - centre).abs().min(2.0 * clock.most_scatter));
            sum += clock.scatter_per_distance * distances.sum::<f64>();
            count += cases.len().saturating_sub(1);
        }
        let scatter = (sum / count as f64).min(clock.most_scatter).powi(2);
        Self { clock, drift: old.drift.powi(2) + new.drift.powi(2), scatter }
    }

    pub fn is_of_a_cpu(self) -> bool {
        self.clock.drift >= Clock::SHARED_CPU.drift
    }
}

fn log_ratio([old, new]: [&Timing; 2]) -> f64 {
    new.summary.median_ms.ln() - old.summary.median_ms.ln()
}

/// The logarithm of a ratio of times, with its errors.
#[derive(Clone, Copy, Default)]
pub struct Estimate {
    logarithm: f64,
    /// The variance that the samples explain. `None` if unknown.
    sampling: Option<f64>,
    /// The variance from case to case, the samples' included, which averages out in a mean.
    own: f64,
    /// The variance that does not.
    shared: f64,
    /// Stalls only add time, so a change that the fastest samples do not share is in doubt. This is half of it.
    doubt: f64,
}

impl Estimate {
    pub fn new([old, new]: [&Timing; 2], Noise { clock, drift, scatter }: Noise) -> Self {
        // One measurement, as when a file is compared with itself: its errors cancel.
        if old == new {
            return Self { sampling: Some(0.0), ..Self::default() };
        }
        let of_median = |timing: &Timing| {
            let independent = (timing.samples_ms.len() as f64).min(clock.most_independent_samples);
            Some(FRAC_PI_2 * spread(timing)?.powi(2) / independent)
        };
        let sampling =
            of_median(old).zip(of_median(new)).filter(|_| old.mode == new.mode).map(|(old, new)| old + new);
        let of_fastest = ((clock.unstalled_ms)(&new.summary) / (clock.unstalled_ms)(&old.summary)).ln();
        Self {
            logarithm: log_ratio([old, new]),
            sampling,
            own: sampling.unwrap_or(0.0).max((1.0 - clock.shared_scatter) * scatter),
            shared: drift + clock.shared_scatter * scatter,
            doubt: if of_fastest.is_finite() { (log_ratio([old, new]) - of_fastest) / 2.0 } else { 0.0 },
        }
    }

    pub fn geometric_mean(estimates: &[Self]) -> Option<Self> {
        let count = estimates.len() as f64;
        let mean = |part: fn(&Self) -> f64| estimates.iter().map(part).sum::<f64>() / count;
        let sampling: Option<f64> = estimates.iter().map(|estimate| estimate.sampling).sum();
        (!estimates.is_empty()).then(|| Self {
            logarithm: mean(|estimate| estimate.logarithm),
            sampling: sampling.map(|sum| sum / count.powi(2)),
            own: mean(|estimate| estimate.own) / count,
            shared: mean(|estimate| estimate.shared),
            doubt: mean(|estimate| estimate.doubt),
        })
    }

    /// The ratio is one of `judged` that a comparison gives a verdict on.
    pub fn to_ratio(self, judged: usize) -> Ratio {
        let interval = |risk: f64, variance: f64| {
            let reach = two_sided_normal_quantile(risk) * (variance + self.shared).sqrt();
            [-reach, reach].map(|offset| (self.logarithm + offset).exp())
        };
        let joint = |_| interval(RISK / judged.max(1) as f64, self.own + self.doubt.powi(2));
        Ratio {
            value: self.logarithm.exp(),
            interval: self.sampling.map(|sampling| interval(RISK, sampling)),
            joint_interval: self.sampling.map(joint),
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
    /// How well the two runs measured it, with 95% confidence.
    pub interval: Option<[f64; 2]>,
    /// What further runs of the same two programs could give. All of a comparison's hold together with 95% confidence.
    pub joint_interval: Option<[f64; 2]>,
}
