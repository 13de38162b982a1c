//! What the tables of `bench` and `check` hold, in whichever format they are shown.

use std::collections::{BTreeMap, HashMap};

use super::cases::{Dimensions, describe_device, distinct, group_by, join_present};
use super::document::{Block, Grid};
use super::{numbers, speedups};
use crate::measure::results::{Device, Results, Row, Status};

type Facts<'a> = BTreeMap<&'a String, &'a String>;

/// One table for each device and suite.
pub fn blocks(results: &Results) -> Vec<Block> {
    let unknown = Device::default();
    let tables = group_by(&results.rows, |row| (row.device, row.suite.as_str()));
    let tables = tables.iter().flat_map(|((device, suite), rows)| {
        let device = results.devices.get(*device).unwrap_or(&unknown);
        let heading = Block::Heading(format!("{suite} on {}", describe_device(device)));
        std::iter::once(heading).chain(suite_blocks(suite, device, rows))
    });
    tables.collect()
}

pub fn suite_blocks(suite: &str, device: &Device, rows: &[&Row]) -> Vec<Block> {
    let dimensions = Dimensions::of(rows.iter().map(|row| &row.case));
    let suite_facts = shared_facts(rows);
    let mut grid = Grid::default();
    for &key in &dimensions.varying {
        grid.text(key, rows, |row| row.case.get(key).cloned());
    }
    grid.text("variant", rows, |row| Some(row.variant.clone()));
    grid.text("tier", rows, |row| row.tier.clone());
    if rows.iter().any(|row| row.timed().is_none()) {
        grid.text("status", rows, |row| Some(row.status.to_string()));
    }
    add_timing_columns(&mut grid, device, rows);
    speedups::add_columns(&mut grid, suite, rows);
    add_accuracy_columns(&mut grid, rows);
    let notes = add_notes_column(&mut grid, rows, &suite_facts);

    let facts = describe_facts(suite_facts);
    let above = Block::lines([dimensions.constant, facts, describe_method(rows)]);
    let blocks = [above, Some(Block::Table(grid)), notes];
    blocks.into_iter().flatten().collect()
}

fn add_timing_columns(grid: &mut Grid, device: &Device, rows: &[&Row]) {
    let modes = distinct(rows.iter().filter_map(|r| Some(r.timed()?.mode.to_string())));
    if modes.len() > 1 {
        grid.text("mode", rows, |row| Some(row.timed()?.mode.to_string()));
    }
    let summary = |row: &Row| Some(row.timed()?.summary);
    let (time, rate) = (numbers::time, numbers::significant);
    grid.numbers("median", rows, |row| Some(time(summary(row)?.median_ms)));
    grid.numbers("20%", rows, |row| Some(time(summary(row)?.q20_ms)));
    grid.numbers("80%", rows, |row| Some(time(summary(row)?.q80_ms)));
    grid.numbers("tokens/s", rows, |row| row.tokens_per_s().map(rate));
    grid.numbers("TFLOP/s", rows, |row| row.tflop_per_s().map(rate));
    grid.numbers("GB/s", rows, |row| row.gb_per_s().map(rate));
    // The larger share is that of the limit which the row is nearer to.
    grid.numbers("of peak", rows, |row| {
        let (copy, math) = (row.share_of_copy(device), row.share_of_multiply_add(device));
        let (share, peak) = if math > copy { (math?, "math") } else { (copy?, "copy") };
        Some(format!("{} {peak}", numbers::percent(share)))
    });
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

/// Long text goes under the table, each text once; rows refer to it by number.
fn add_notes_column(grid: &mut Grid, rows: &[&Row], suite_facts: &Facts) -> Option<Block> {
    let cases = group_by(rows.iter().copied(), |row| &row.case);
    let case_facts: HashMap<_, _> = cases.iter().map(|(case, rows)| (*case, shared_facts(rows))).collect();
    let (mut notes, mut numbers) = (Vec::new(), HashMap::new());
    grid.text("notes", rows, |row| {
        let facts = row.facts.iter();
        let facts = facts.filter(|(key, _)| !suite_facts.contains_key(key));
        let (of_case, of_variant): (Facts, Facts) =
            facts.partition(|(key, _)| case_facts[&row.case].contains_key(key));
        let reason = row.reason.as_ref();
        let reason = reason.map(|reason| format!("{}: {reason}", row.status));
        let texts = [
            reason.unwrap_or_default(),
            describe_facts(of_case),
            describe_facts(of_variant),
            describe_stages(row),
        ];
        let mut marks = Vec::new();
        if let Some(timing) = &row.timing {
            marks.extend((!timing.settled).then(|| "unsettled".to_owned()));
            marks.extend((timing.dropped > 0).then(|| format!("{} dropped", timing.dropped)));
        }
        for text in texts.into_iter().filter(|text| !text.is_empty()) {
            let number = numbers.entry(text).or_insert_with_key(|text| {
                notes.push(format!("[{}] {text}", notes.len() + 1));
                notes.len()
            });
            marks.push(format!("[{number}]"));
        }
        Some(marks.join(" "))
    });
    Block::lines(notes)
}

/// The facts on which all rows that ran agree.
fn shared_facts<'a>(rows: &[&'a Row]) -> Facts<'a> {
    let ran = || rows.iter().filter(|row| row.status == Status::Ok);
    let candidates = ran().take(1).flat_map(|row| &row.facts);
    candidates.filter(|(key, value)| ran().all(|row| row.facts.get(*key) == Some(value))).collect()
}

fn describe_facts(facts: Facts) -> String {
    let facts = facts.iter().map(|(key, value)| format!("{key}: {value}"));
    join_present(facts, "; ")
}

fn describe_stages(row: &Row) -> String {
    let stages = row.timed().map_or(&[][..], |timing| &timing.stages);
    let total: f64 = stages.iter().map(|stage| stage.ms).sum();
    if total <= 0.0 {
        return String::new();
    }
    let parts = stages.iter().map(|stage| {
        let (time, share) = (numbers::time(stage.ms), numbers::percent(stage.ms / total));
        format!("{} {time} ({share})", stage.name)
    });
    format!("stages: {}", join_present(parts, ", "))
}

/// The timing mode, and the time spent before timing began.
fn describe_method(rows: &[&Row]) -> String {
    let modes = rows.iter().filter_map(|r| Some(r.timed()?.mode.to_string()));
    let modes = distinct(modes).join(" and ");
    let total = |what: &str, ms: fn(&Row) -> Option<f64>| {
        let total = rows.iter().filter_map(|row| ms(row)).reduce(|a, b| a + b)?;
        Some(format!("{what} {}", numbers::time(total)))
    };
    let parts = [
        (!modes.is_empty()).then(|| format!("timing mode {modes}")),
        total("compile", |row| row.compile_ms),
        total("check", |row| row.gate_ms),
    ];
    join_present(parts.into_iter().flatten(), "; ")
}
