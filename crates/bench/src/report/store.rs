//! Loads result files, of this version and earlier ones.

use serde_json::Value;
use serde_json::error::Category;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use wgsparse_formats::text::{decode, printable};
use wgsparse_gpu::{Error, Result};

use crate::measure::results::{FORMAT, Results, Row, VERSION};

pub fn load(path: &Path) -> Result<Results> {
    let results = read(path).and_then(|text| parse(&decode(&text)));
    results.map_err(|problem| Error::file(path, printable(&problem)))
}

/// The devices and rows of several files, for one table.
pub fn merge(files: impl Iterator<Item = Results>) -> Results {
    let mut merged = Results::default();
    for mut results in files {
        for row in &mut results.rows {
            row.device += merged.devices.len();
        }
        merged.devices.append(&mut results.devices);
        merged.rows.append(&mut results.rows);
    }
    merged
}

/// Looks at the start first, so that a model's weights given by mistake are not read whole.
fn read(path: &Path) -> Result<Vec<u8>, String> {
    let cannot_read = |error| format!("cannot read: {error}");
    let mut reader = BufReader::new(File::open(path).map_err(cannot_read)?);
    match &*decode(reader.fill_buf().map_err(cannot_read)?) {
        "" => return Err("the file is empty".into()),
        start if start.contains('\0') => return Err(foreign("it is not text")),
        _ => {}
    }
    let mut text = Vec::new();
    reader.read_to_end(&mut text).map_err(cannot_read)?;
    Ok(text)
}

fn foreign(why: &str) -> String {
    format!("not a wgsparse result file: {why}")
}

pub fn parse(text: &str) -> Result<Results, String> {
    if !text.trim_ascii_start().starts_with('{') {
        return Err(foreign("it is not a JSON object"));
    }
    // The format and the version come first: in another version the rest may have changed.
    let json: Value = serde_json::from_str(text).map_err(|error| match error.classify() {
        Category::Eof => format!("the file is cut short: {error}"),
        _ => format!("the file is not valid JSON: {error}"),
    })?;
    if json["format"] != FORMAT {
        return Err(foreign(&format!("its \"format\" is not \"{FORMAT}\"")));
    }
    match json["version"].as_u64() {
        Some(version) if version > VERSION.into() => {
            return Err(format!(
                "the file has version {version}, newer than the version {VERSION} that this \
                 wgsparse reads; update wgsparse"
            ));
        }
        Some(1..) => {}
        _ => return Err("the file is damaged: it has no valid \"version\"".into()),
    }
    let mut results: Results =
        serde_json::from_str(text).map_err(|error| format!("the file is damaged: {error}"))?;
    for (index, row) in results.rows.iter().enumerate() {
        check_row(row, results.devices.len())
            .map_err(|problem| format!("the file is damaged: row {index} {problem}"))?;
    }
    migrate(&mut results);
    Ok(results)
}

/// Brings the results of an earlier version to this one, so that their rows pair with new ones.
fn migrate(results: &mut Results) {
    if results.version == 1 {
        // Its cases leave out `weights=plain`. A checkpoint's case has no such dimension.
        let has_weights = |row: &&mut Row| {
            ["grouped-gemm", "moe"].contains(&&*row.suite) && !row.case.contains_key("model")
        };
        for row in results.rows.iter_mut().filter(has_weights) {
            row.case.entry("weights".into()).or_insert_with(|| "plain".into());
        }
    }
    results.version = VERSION;
}

fn check_row(row: &Row, devices: usize) -> Result<(), String> {
    if row.device >= devices {
        let device = row.device;
        return Err(format!("names device {device}, but {devices} are listed"));
    }
    let Some(timing) = &row.timing else {
        return Ok(());
    };
    let summary = &timing.summary;
    let quantiles = [summary.q20_ms, summary.median_ms, summary.q80_ms];
    let mut times = timing.samples_ms.iter().chain(&quantiles);
    match times.find(|&&time| time < 0.0) {
        Some(time) => Err(format!("has a negative time, {time} ms")),
        None => Ok(()),
    }
}
