//! What opens the output of `bench` and `check`: a line for each suite, and then whatever did not pass.

use super::cases::{describe_device, distinct, group_by, join_present};
use super::document::{Block, Grid};
use super::{numbers, speedups};
use crate::measure::results::{Device, Results, Row, Status};
use crate::suites::users_variant;

pub fn blocks(results: &Results) -> Vec<Block> {
    let (unknown, mut blocks) = (Device::default(), Vec::new());
    for (device, rows) in group_by(&results.rows, |row| row.device) {
        let device = results.devices.get(device).unwrap_or(&unknown);
        let suites = group_by(rows.iter().copied(), |row| row.suite.as_str());
        blocks.push(Block::Heading(describe_device(device)));
        if rows.iter().any(|row| row.timing.is_some()) {
            blocks.extend(Block::lines([describe_peaks(device)]));
            blocks.push(Block::Table(timed(&suites)));
        } else {
            blocks.push(Block::Table(checked(&suites)));
        }
        blocks.extend(Block::lines(problems(&suites)));
    }
    blocks
}

/// Empty if none was measured.
pub fn describe_peaks(device: &Device) -> String {
    let copy = device.copy_gb_per_s.map(|rate| format!("copy {} GB/s", numbers::significant(rate)));
    let peaks = device.peak_tflop_per_s.iter();
    let rates =
        join_present(peaks.map(|(dtype, &rate)| format!("{dtype} {}", numbers::significant(rate))), ", ");
    let math = (!rates.is_empty()).then(|| format!("multiply-add {rates} TFLOP/s"));
    let peaks = join_present(copy.into_iter().chain(math), "; ");
    if peaks.is_empty() { peaks } else { format!("Peaks: {peaks}") }
}

type Suites<'a> = [(&'a str, Vec<&'a Row>)];

fn count_cases(grid: &mut Grid, suites: &Suites) {
    grid.key("suite", suites, |(suite, _)| Some(suite.to_string()));
    grid.numbers("cases", suites, |(_, rows)| {
        Some(distinct(rows.iter().map(|row| &row.case)).len().to_string())
    });
}

fn checked(suites: &Suites) -> Grid {
    let mut grid = Grid::default();
    count_cases(&mut grid, suites);
    for &status in Status::ALL {
        grid.numbers(&format!("rows {status}"), suites, |(_, rows)| {
            let count = rows.iter().filter(|row| row.status == status).count();
            (count > 0).then(|| count.to_string())
        });
    }
    grid.numbers("other tilings", suites, |(_, rows)| {
        let count: usize = rows.iter().map(|row| row.other_tilings.len()).sum();
        (count > 0).then(|| count.to_string())
    });
    grid.numbers("largest error", suites, |(_, rows)| largest_error(rows).map(numbers::error));
    grid
}

pub fn largest_error(rows: &[&Row]) -> Option<f64> {
    // This order puts NaN above every number.
    rows.iter().filter_map(|row| Some(row.accuracy.as_ref()?.relative_error.abs())).max_by(f64::total_cmp)
}

/// The best rates of the variant that users run, or else of the last that was timed.
fn timed(suites: &Suites) -> Grid {
    let leading: Vec<(&str, Vec<&Row>)> = suites
        .iter()
        .map(|(suite, rows)| {
            let mut timed = rows.iter().filter(|row| row.timed().is_some()).map(|row| row.variant.as_str());
            let users = timed.clone().find(|&variant| Some(variant) == users_variant(suite));
            let variant = users.or(timed.next_back());
            (*suite, rows.iter().copied().filter(|row| Some(row.variant.as_str()) == variant).collect())
        })
        .collect();
    let mut grid = Grid::default();
    count_cases(&mut grid, suites);
    grid.text("variant", &leading, |(_, rows)| Some(rows.first()?.variant.clone()));
    grid.numbers("best rate", &leading, |(_, rows)| {
        let best = |rate: fn(&Row) -> Option<f64>, unit: &str| {
            let best = rows.iter().filter_map(|row| rate(row)).reduce(f64::max)?;
            Some(format!("{} {unit}", numbers::significant(best)))
        };
        let shortest =
            || Some(numbers::time(rows.iter().filter_map(|row| row.median_ms()).reduce(f64::min)?));
        best(Row::tokens_per_s, "tokens/s")
            .or_else(|| best(Row::tflop_per_s, "TFLOP/s"))
            .or_else(|| best(Row::gb_per_s, "GB/s"))
            .or_else(shortest)
    });
    let beside: Vec<_> = suites.iter().zip(&leading).collect();
    grid.text("mean speed-up", &beside, |((suite, all), (_, own))| {
        let (factor, baseline) = speedups::mean_over_baseline(suite, &own.first()?.variant, all)?;
        Some(format!("{} over {baseline}", numbers::factor(factor)))
    });
    grid
}

/// Every row that is wrong or failed, and for each suite the first of those that were skipped.
fn problems(suites: &Suites) -> Vec<String> {
    let line = |row: &Row| format!("{}: {}", row.status, row.describe_failure());
    let mut lines = Vec::new();
    for (_, rows) in suites {
        let (skipped, failed): (Vec<&Row>, _) =
            rows.iter().filter(|row| row.status != Status::Ok).partition(|row| row.status == Status::Skipped);
        lines.extend(failed.into_iter().map(line));
        lines.extend(skipped.first().map(|row| match skipped.len() - 1 {
            0 => line(row),
            others => format!("{} (and {others} more rows)", line(row)),
        }));
    }
    lines
}
