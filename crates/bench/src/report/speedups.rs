//! Speed-ups between the variants of one case.

use std::collections::HashMap;

use super::document::Grid;
use super::numbers::{factor, time};
use crate::measure::results::{Row, Summary};

/// The variants that a suite's others are measured against.
fn baselines(suite: &str) -> &'static [&'static str] {
    match suite {
        "grouped-gemm" => &["padded", "nopad"],
        "gelu-sparse" | "attention" => &["unfused"],
        "blocksparse" | "ffn" => &["dense"],
        _ => &[],
    }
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
    for baseline in baselines(suite) {
        let title = format!("vs {baseline}");
        grid.numbers(&title, rows, |row| both(baseline, row).map(by_median));
    }

    // `cpu` leaves its result on the host, so only these two variants do the same job.
    if suite == "sigma" {
        let summary = |row: &Row| Some(row.timed()?.summary);
        grid.numbers("mean", rows, |row| Some(time(summary(row)?.mean_ms)));
        grid.numbers("deviation", rows, |r| Some(time(summary(r)?.deviation_ms)));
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
}
