//! Tables that set several runs beside each other.

use std::collections::HashMap;

use super::cases::{Dimensions, distinct, group_by, index_by, join_present};
use super::document::{Block, Grid};
use super::run::Run;
use super::{numbers, suite_tables, summary};
use crate::measure::results::{Case, Row, Status};

/// The short name of the run at this place: A to Z, then A2 and so on.
pub fn letter(place: usize) -> String {
    let letter = char::from(b'A' + (place % 26) as u8);
    match place / 26 {
        0 => letter.to_string(),
        round => format!("{letter}{}", round + 1),
    }
}

type Property = (&'static str, fn(&Run) -> String);

const PROPERTIES: &[Property] = &[
    ("device", |run| run.device.name.clone()),
    ("kind", |run| run.device.kind.clone()),
    ("back end", |run| run.device.backend.clone()),
    ("driver", |run| run.device.driver.clone()),
    ("tier", |run| run.device.tier.clone()),
    ("features", |run| run.device.features.join(", ")),
    ("copy, GB/s", |run| run.device.copy_gb_per_s.map(numbers::significant).unwrap_or_default()),
    ("multiply-add, TFLOP/s", |run| {
        let peaks = run.device.peak_tflop_per_s.iter();
        let peaks = peaks.map(|(dtype, &peak)| format!("{dtype} {}", numbers::significant(peak)));
        join_present(peaks, ", ")
    }),
    ("notes", |run| run.device.notes.join("; ")),
    ("program", |run| format!("{} {}", run.results.producer, run.results.producer_version)),
    ("command", |run| run.results.command.join(" ")),
    ("preset and seed", |run| format!("{}, {}", run.results.preset, run.results.seed)),
    ("file", |run| run.file.to_owned()),
    ("rows", |run| {
        let ending = if run.results.complete { "" } else { "; the run did not finish" };
        count_statuses(&run.rows) + ending
    }),
];

pub fn devices(runs: &[Run]) -> Vec<Block> {
    let mut grid = Grid::default();
    grid.text("", PROPERTIES, |(name, _)| Some(name.to_string()));
    for (place, run) in runs.iter().enumerate() {
        grid.text(&letter(place), PROPERTIES, |(_, value)| Some(value(run)));
    }
    vec![Block::Table(grid)]
}

/// One line for each case, and one column for each variant of each run.
pub fn medians(suite: &str, cases: &[&Case], runs: &[Run]) -> Vec<Block> {
    let dimensions = Dimensions::of(cases.iter().copied());
    let mut grid = Grid::default();
    for &key in &dimensions.varying {
        grid.text(key, cases, |case| case.get(key).cloned());
    }
    for (place, run) in runs.iter().enumerate() {
        for (variant, rows) in group_by(run.rows_of(suite), |row| &row.variant) {
            let rows: HashMap<_, _> = rows.into_iter().map(|row| (&row.case, row)).collect();
            grid.numbers(&format!("{}: {variant}", letter(place)), cases, |case| {
                let row = rows.get(case)?;
                let median = row.median_ms();
                Some(median.map_or(row.status.to_string(), numbers::time))
            });
        }
    }
    let constant = Block::lines([dimensions.constant]);
    constant.into_iter().chain([Block::Table(grid)]).collect()
}

/// The largest error for each suite, type and bound, then every reason for a row that is not ok.
pub fn accuracy(runs: &[Run]) -> Vec<Block> {
    fn kind(row: &Row) -> Option<(&String, Option<&String>, String)> {
        let bound = suite_tables::describe_bound(row.accuracy.as_ref()?.bound);
        Some((&row.suite, row.case.get("dtype"), bound))
    }
    let kinds = distinct(runs.iter().flat_map(|run| &run.rows).filter_map(|row| kind(row)));
    let mut grid = Grid::default();
    grid.text("suite", &kinds, |kind| Some(kind.0.clone()));
    grid.text("type", &kinds, |kind| kind.1.cloned());
    grid.numbers("bound", &kinds, |kind| Some(kind.2.clone()));
    let mut problems = Vec::new();
    for (place, run) in runs.iter().enumerate() {
        let letter = letter(place);
        let groups = index_by(run.rows.iter().copied(), |row| kind(row));
        grid.numbers(&letter, &kinds, |kind| {
            let rows = groups.get(&Some(kind.clone()))?;
            let worst = summary::largest_error(rows)?;
            Some(format!("{} ({})", numbers::error(worst), count_statuses(rows)))
        });
        let failed = run.rows.iter().copied().filter(|row| row.status != Status::Ok);
        for ((suite, reason), rows) in group_by(failed, |row| (&row.suite, &row.reason)) {
            let place = format!("{letter}, {suite}, {}", count_statuses(&rows));
            problems.push(join_present([Some(&place), reason.as_ref()].into_iter().flatten(), ": "));
        }
    }
    let table = (!kinds.is_empty()).then_some(Block::Table(grid));
    table.into_iter().chain(Block::lines(problems)).collect()
}

fn count_statuses(rows: &[&Row]) -> String {
    let groups = group_by(rows, |row| row.status.to_string());
    join_present(groups.iter().map(|(status, rows)| format!("{} {status}", rows.len())), ", ")
}
