//! Speed-ups between the variants of one case.

use std::collections::HashMap;

use super::document::Grid;
use super::numbers::factor;
use crate::measure::results::{Row, Summary};
use crate::measure::statistics::geometric_mean;

/// The variants that a suite's others are measured against.
fn baselines(suite: &str) -> &'static [&'static str] {
    match suite {
        "grouped-gemm" => &["padded", "nopad"],
        "gelu-sparse" | "attention" => &["unfused"],
        "blocksparse" | "ffn" => &["dense"],
        // `cpu` leaves its result on the host, so only `cpu-upload` and `gpu` do the same job.
        "sigma" => &["cpu-upload"],
        _ => &[],
    }
}

/// The geometric mean of a variant's speed-ups over the suite's first baseline, and that baseline.
pub fn mean_over_baseline(suite: &str, variant: &str, rows: &[&Row]) -> Option<(f64, &'static str)> {
    let baseline = *baselines(suite).first().filter(|&&baseline| baseline != variant)?;
    let medians = |variant| {
        rows.iter()
            .filter(move |row| row.variant == variant)
            .filter_map(|row| Some((&row.case, row.median_ms()?)))
    };
    let bases: HashMap<_, _> = medians(baseline).collect();
    let speedups: Vec<f64> = medians(variant).filter_map(|(case, ms)| Some(bases.get(case)? / ms)).collect();
    (!speedups.is_empty()).then(|| (geometric_mean(speedups), baseline))
}

/// Adds the speed-up columns for the rows of one suite on one device.
pub fn add_columns(grid: &mut Grid, suite: &str, rows: &[&Row]) {
    let timings: HashMap<_, _> =
        rows.iter().filter_map(|row| Some(((&row.case, row.variant.as_str()), row.timed()?))).collect();
    // The baseline's summary and the row's own, if they were timed alike.
    let both = |baseline, row: &Row| -> Option<(Summary, Summary)> {
        let (base, own) = (timings.get(&(&row.case, baseline))?, row.timed()?);
        (base.mode == own.mode).then_some((base.summary, own.summary))
    };
    let by_median = |(base, own): (Summary, Summary)| factor(base.median_ms / own.median_ms);
    if suite != "sigma" {
        for baseline in baselines(suite) {
            let is_other = |row: &Row| row.variant != *baseline;
            grid.numbers(&format!("vs {baseline}"), rows, |row| {
                both(baseline, row).filter(|_| is_other(row)).map(by_median)
            });
        }
        return;
    }
    let pair = |row: &Row| both("cpu-upload", row).filter(|_| row.variant == "gpu");
    grid.numbers("cpu-upload / gpu", rows, |row| pair(row).map(by_median));
    grid.numbers("by mean", rows, |row| pair(row).map(|(base, own)| factor(base.mean_ms / own.mean_ms)));
    grid.text("medians", rows, |row| {
        let (base, own) = pair(row)?;
        let gap = (base.median_ms - own.median_ms).abs();
        let is_separated = gap > base.deviation_ms + own.deviation_ms;
        Some(if is_separated { "separated" } else { "overlap" }.to_owned())
    });
}
