//! What the tables of `bench` and `check` hold, in whichever format they are shown.

use std::collections::{BTreeMap, HashMap};

use super::cases::{Dimensions, describe_device, distinct, group_by, join_present};
use super::document::{Block, Grid};
use super::summary::largest_error;
use super::{numbers, speedups};
use crate::measure::results::{Device, Results, Row, Status};

type Facts<'a> = BTreeMap<&'a String, &'a String>;

#[derive(Clone, Copy, PartialEq)]
pub enum Detail {
    /// The figures that a suite is about.
    Brief,
    /// Also each row's quantiles, tier, error, kernels and time by kernel.
    Full,
}

/// The facts that describe a plan, and not its case.
const PLAN_FACTS: [&str; 2] = ["kernels", "scratch bytes"];

/// One table for each device and suite.
pub fn blocks(results: &Results, detail: Detail) -> Vec<Block> {
    let unknown = Device::default();
    let tables = group_by(&results.rows, |row| (row.device, row.suite.as_str()));
    let tables = tables.iter().flat_map(|((device, suite), rows)| {
        let device = results.devices.get(*device).unwrap_or(&unknown);
        let place = (results.devices.len() > 1).then(|| format!(" on {}", describe_device(device)));
        let heading = Block::Heading(format!("{suite}{}", place.unwrap_or_default()));
        std::iter::once(heading).chain(table(suite, device, rows, detail))
    });
    tables.collect()
}

/// One suite's table in full, with the lines above and below it.
pub fn suite_blocks(suite: &str, device: &Device, rows: &[&Row]) -> Vec<Block> {
    table(suite, device, rows, Detail::Full)
}

fn table(suite: &str, device: &Device, rows: &[&Row], detail: Detail) -> Vec<Block> {
    let dimensions = Dimensions::of(rows.iter().map(|row| &row.case));
    let (mut grid, mut constant) = (Grid::default(), vec![dimensions.constant]);
    for &key in &dimensions.varying {
        grid.key(key, rows, |row| row.case.get(key).cloned());
    }
    match &distinct(rows.iter().map(|row| &row.variant))[..] {
        [variant] if !dimensions.varying.is_empty() => constant.push(format!("variant={variant}")),
        _ => grid.key("variant", rows, |row| Some(row.variant.clone())),
    }
    if rows.iter().any(|row| row.status != Status::Ok) {
        grid.text("status", rows, |row| Some(row.status.to_string()));
    }
    add_timing_columns(&mut grid, suite, device, rows, detail);
    let tiers = distinct(rows.iter().filter_map(|row| row.tier.clone()));
    if detail == Detail::Full {
        if tiers.len() > 1 {
            grid.text("tier", rows, |row| row.tier.clone());
        }
        add_accuracy_columns(&mut grid, rows);
    }
    let suite_facts = shared_facts(rows);
    // The FFN's plan is part of its workload's result, since it decides the scratch memory.
    let shows_plans = detail == Detail::Full || suite == "ffn";
    let notes = add_notes_column(&mut grid, rows, &suite_facts, shows_plans, detail);

    let above = Block::lines([join_present(constant, " ")]);
    let shared =
        suite_facts.into_iter().filter(|(key, _)| shows_plans || !PLAN_FACTS.contains(&key.as_str()));
    let below = notes.into_iter().chain(shared.map(describe_fact)).chain([describe_method(rows, &tiers)]);
    [above, Some(Block::Table(grid)), Block::lines(below)].into_iter().flatten().collect()
}

fn add_timing_columns(grid: &mut Grid, suite: &str, device: &Device, rows: &[&Row], detail: Detail) {
    let summary = |row: &Row| Some(row.timed()?.summary);
    let (time, rate) = (numbers::time, numbers::significant);
    grid.numbers("tokens/s", rows, |row| row.tokens_per_s().map(rate));
    grid.numbers("median", rows, |row| {
        let timing = row.timed()?;
        Some(format!("{}{}", if timing.settled { "" } else { "~" }, time(timing.summary.median_ms)))
    });
    speedups::add_columns(grid, suite, rows);
    grid.numbers("TFLOP/s", rows, |row| row.tflop_per_s().map(rate));
    grid.numbers("GB/s", rows, |row| row.gb_per_s().map(rate));
    // The larger share is that of the limit which the row is nearer to.
    grid.numbers("of peak", rows, |row| {
        let (copy, math) = (row.share_of_copy(device), row.share_of_multiply_add(device));
        let (share, peak) = if math > copy { (math?, "math") } else { (copy?, "copy") };
        Some(format!("{} {peak}", numbers::percent(share)))
    });
    // The GELU's times are a few microseconds, where the spread is part of the result.
    if detail == Detail::Full || suite == "gelu-sparse" {
        grid.numbers("20%", rows, |row| Some(time(summary(row)?.q20_ms)));
        grid.numbers("80%", rows, |row| Some(time(summary(row)?.q80_ms)));
    }
    if detail == Detail::Full && suite == "sigma" {
        grid.numbers("mean", rows, |row| Some(time(summary(row)?.mean_ms)));
        grid.numbers("deviation", rows, |row| Some(time(summary(row)?.deviation_ms)));
    }
    if modes(rows).len() > 1 {
        grid.text("mode", rows, |row| Some(row.timed()?.mode.to_string()));
    }
}

fn modes(rows: &[&Row]) -> Vec<String> {
    distinct(rows.iter().filter_map(|row| Some(row.timed()?.mode.to_string())))
}

fn add_accuracy_columns(grid: &mut Grid, rows: &[&Row]) {
    grid.numbers("error", rows, |row| Some(numbers::error(row.accuracy.as_ref()?.relative_error)));
    // A check has the room for more.
    if rows.iter().all(|row| row.timing.is_none()) {
        grid.numbers("bound", rows, |row| Some(describe_bound(row.accuracy.as_ref()?.bound)));
        grid.numbers("elements", rows, |row| Some(row.accuracy.as_ref()?.elements.to_string()));
    }
}

pub fn describe_bound(bound: Option<f64>) -> String {
    match bound {
        None => "per element".to_owned(),
        Some(0.0) => "same bits".to_owned(),
        Some(bound) => numbers::error(bound),
    }
}

/// Each fact goes under the table once, and rows refer to it by number.
fn add_notes_column(
    grid: &mut Grid,
    rows: &[&Row],
    suite_facts: &Facts,
    shows_plans: bool,
    detail: Detail,
) -> Vec<String> {
    let (mut notes, mut numbers) = (Vec::new(), HashMap::new());
    let is_shown =
        |key: &String| !suite_facts.contains_key(key) && (shows_plans || !PLAN_FACTS.contains(&key.as_str()));
    grid.text("notes", rows, |row| {
        let reason = row.reason.as_ref().map(|reason| format!("{}: {reason}", row.status));
        let facts = row.facts.iter().filter(|(key, _)| is_shown(key)).map(describe_fact);
        let dropped = row.timing.as_ref().filter(|timing| timing.dropped > 0);
        let dropped = dropped.map(|timing| format!("dropped samples: {}", timing.dropped));
        let stages = describe_stages(row).filter(|_| detail == Detail::Full);
        let marks = reason.into_iter().chain(facts).chain(dropped).chain(stages).map(|text| {
            let number = numbers.entry(text).or_insert_with_key(|text| {
                notes.push(format!("[{}] {text}", notes.len() + 1));
                notes.len()
            });
            number.to_string()
        });
        Some(join_present(marks, ",")).filter(|marks| !marks.is_empty()).map(|marks| format!("[{marks}]"))
    });
    if rows.iter().filter_map(|row| row.timed()).any(|timing| !timing.settled) {
        notes.push("~ marks a time whose samples had not settled".into());
    }
    notes
}

/// The facts that have one value, in every row that ran.
fn shared_facts<'a>(rows: &[&'a Row]) -> Facts<'a> {
    let ran = || rows.iter().filter(|row| row.status == Status::Ok);
    let candidates = ran().take(1).flat_map(|row| &row.facts);
    candidates.filter(|(key, value)| ran().all(|row| row.facts.get(*key) == Some(value))).collect()
}

fn describe_fact((key, value): (&String, &String)) -> String {
    format!("{key}: {value}")
}

fn describe_stages(row: &Row) -> Option<String> {
    let stages = &row.timed()?.stages;
    let total = Some(stages.iter().map(|stage| stage.ms).sum::<f64>()).filter(|&total| total > 0.0)?;
    let parts = stages.iter().map(|stage| {
        let (time, share) = (numbers::time(stage.ms), numbers::percent(stage.ms / total));
        format!("{} {time} ({share})", stage.name)
    });
    Some(format!("stages: {}", join_present(parts, ", ")))
}

/// How the rows ran and were timed, and the time spent before timing began.
fn describe_method(rows: &[&Row], tiers: &[String]) -> String {
    let listed = |what: &str, values: &[String]| {
        (!values.is_empty()).then(|| format!("{what} {}", values.join(" and ")))
    };
    let total = |what: &str, ms: fn(&Row) -> Option<f64>| {
        let total = rows.iter().filter_map(|row| ms(row)).reduce(|a, b| a + b)?;
        Some(format!("{what} {}", numbers::time(total)))
    };
    let parts = [
        listed("tier", tiers),
        listed("timing mode", &modes(rows)),
        largest_error(rows).map(|error| format!("largest error {}", numbers::error(error))),
        total("compile", |row| row.compile_ms),
        total("check", |row| row.gate_ms),
    ];
    join_present(parts.into_iter().flatten(), "; ")
}
