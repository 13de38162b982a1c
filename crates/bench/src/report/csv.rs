//! Results as CSV, one record a row.

use std::collections::BTreeSet;
use wgsparse_formats::text::printable;

use super::cases::join_present;
use crate::measure::results::{Device, Results, Row};

type Field = (&'static str, fn(&Row, &Device) -> Option<String>);

/// The columns before those of the case.
const PLACE: &[Field] = &[
    ("device", |_, device| Some(device.name.clone())),
    ("backend", |_, device| Some(device.backend.clone())),
    ("driver", |_, device| Some(device.driver.clone())),
    ("suite", |row, _| Some(row.suite.clone())),
];

#[rustfmt::skip]
const OUTCOME: &[Field] = &[
    ("variant", |row, _| Some(row.variant.clone())),
    ("peer_of", |row, _| Some(row.peer_of.join(" "))),
    ("tier", |row, _| row.tier.clone()),
    ("status", |row, _| Some(row.status.to_string())),
    ("reason", |row, _| row.reason.clone()),
    ("mode", |row, _| Some(row.timed()?.mode.to_string())),
    ("median_ms", |row, _| number(row.median_ms()?)),
    ("mean_ms", |row, _| number(row.timed()?.summary.mean_ms)),
    ("deviation_ms", |row, _| number(row.timed()?.summary.deviation_ms)),
    ("min_ms", |row, _| number(row.timed()?.summary.min_ms)),
    ("max_ms", |row, _| number(row.timed()?.summary.max_ms)),
    ("q20_ms", |row, _| number(row.timed()?.summary.q20_ms)),
    ("q80_ms", |row, _| number(row.timed()?.summary.q80_ms)),
    ("samples", |row, _| Some(row.timing.as_ref()?.samples_ms.len().to_string())),
    ("dropped", |row, _| Some(row.timing.as_ref()?.dropped.to_string())),
    ("settled", |row, _| Some(row.timed()?.settled.to_string())),
    ("tflop_per_s", |row, _| number(row.tflop_per_s()?)),
    ("gb_per_s", |row, _| number(row.gb_per_s()?)),
    ("share_of_multiply_add", |row, device| number(row.share_of_multiply_add(device)?)),
    ("share_of_copy", |row, device| number(row.share_of_copy(device)?)),
    ("relative_error", |row, _| number(row.accuracy.as_ref()?.relative_error)),
    ("error_bound", |row, _| number(row.accuracy.as_ref()?.bound?)),
    ("compile_ms", |row, _| number(row.compile_ms?)),
    ("gate_ms", |row, _| number(row.gate_ms?)),
    ("facts", |row, _| pairs(row.facts.iter())),
    ("stages_ms", |row, _| pairs(row.timed()?.stages.iter().map(|stage| (&stage.name, stage.ms)))),
];

pub fn render(results: &Results) -> String {
    let keys: BTreeSet<_> = results.rows.iter().flat_map(|r| r.case.keys()).collect();
    let titles = |fields: &'static [Field]| fields.iter().map(|field| field.0.to_owned());
    let case_titles = keys.iter().map(|key| format!("case.{key}"));
    let mut text = record(titles(PLACE).chain(case_titles).chain(titles(OUTCOME)));
    let unknown = Device::default();
    for row in &results.rows {
        let device = results.devices.get(row.device).unwrap_or(&unknown);
        let cells = |fields: &'static [Field]| fields.iter().map(|field| field.1(row, device));
        let case = keys.iter().map(|key| row.case.get(*key).cloned());
        let all = cells(PLACE).chain(case).chain(cells(OUTCOME));
        text += &record(all.map(Option::unwrap_or_default));
    }
    text
}

fn number(value: f64) -> Option<String> {
    Some(format!("{value:?}"))
}

fn pairs<'a>(pairs: impl Iterator<Item = (&'a String, impl std::fmt::Display)>) -> Option<String> {
    let words = pairs.map(|(name, value)| format!("{name}={value}"));
    Some(join_present(words, "; "))
}

fn record(cells: impl Iterator<Item = String>) -> String {
    let mut line = Vec::new();
    csv::Writer::from_writer(&mut line)
        .write_record(cells.map(|cell| inert(&cell)))
        .expect("one record can always be written to memory");
    String::from_utf8_lossy(&line).into_owned()
}

/// Puts an apostrophe before text that a spreadsheet would run as a formula.
fn inert(cell: &str) -> String {
    let cell = printable(cell);
    if cell.parse().is_ok_and(f64::is_finite) {
        return cell;
    }
    // In many locales a spreadsheet starts a new cell at each semicolon.
    let parts = cell.split(';').map(|part| {
        let start = part.trim_start_matches([' ', '"']);
        let is_formula = start.starts_with(['=', '+', '-', '@']);
        format!("{}{part}", if is_formula { "'" } else { "" })
    });
    parts.collect::<Vec<_>>().join(";")
}
