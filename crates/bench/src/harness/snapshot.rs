//! What the page shows of some results.

use serde::Serialize;
use serde_json::{Value, json};
use wgsparse_gpu::{Error, Result, distinct};

use crate::measure::results::{Results, Row, Status};
use crate::measure::suite::Preset;
use crate::report::{page, store, suite_tables};
use crate::score::{self, Score};
use crate::suites::users_variant;

/// A run so far.
#[derive(Serialize)]
pub struct Snapshot {
    /// The result file.
    file: String,
    /// The count of rows of each status.
    tally: String,
    /// The first row that is wrong or failed.
    failure: Option<String>,
    notes: Vec<String>,
    /// Only a run of the score has one, and only while no result is wrong.
    score: Option<ShownScore>,
    /// Those that have changed. The score takes their place.
    tables: Vec<SuiteTable>,
}

#[derive(Serialize)]
struct ShownScore {
    blocks: Value,
    markdown: String,
}

#[derive(Serialize)]
struct SuiteTable {
    suite: String,
    blocks: Value,
}

impl Snapshot {
    /// `suites` are those whose tables are wanted.
    pub(super) fn of<'a>(results: &Results, suites: impl IntoIterator<Item = &'a str>) -> Result<Self> {
        let device = results.devices.first().cloned().unwrap_or_default();
        let table = |suite: &str| {
            let rows: Vec<&Row> = results.rows.iter().filter(|row| row.suite == suite).collect();
            SuiteTable {
                suite: suite.into(),
                blocks: json!(suite_tables::suite_blocks(suite, &device, &rows)),
            }
        };
        let score = (results.preset == score::PRESET).then(|| Score::new(results)).transpose()?;
        let mut notes = device.notes.clone();
        let (file, tables) = match &score {
            Some(score) => {
                notes.extend(score.skips());
                (serde_json::to_string_pretty(&score.to_file()), Vec::new())
            }
            None => (serde_json::to_string_pretty(results), suites.into_iter().map(table).collect()),
        };
        let show = |score: Score| ShownScore { blocks: json!(score.blocks()), markdown: score.to_markdown() };
        Ok(Self {
            file: file.map_err(Error::invalid)? + "\n",
            tally: results.tally(),
            failure: results.first_failure().map(|(_, cause)| cause),
            notes,
            score: score.filter(|_| !results.has(Status::Wrong)).map(show),
            tables,
        })
    }
}

/// All that there is to show of a run that has ended.
#[derive(Serialize)]
pub struct Review {
    snapshot: Snapshot,
    /// A benchmark's speed-ups over the published run. Null for a check or a score.
    plots: Value,
}

impl Review {
    /// Both are result files.
    pub fn new(file: &str, published: &str) -> Result<Self> {
        let parse = |text: &str| store::parse(text).map_err(Error::invalid);
        let results = parse(file)?;
        let suites = distinct(results.rows.iter().map(|row| row.suite.as_str()));
        let plot = || {
            let runs = [("h200.json", parse(published)?), ("this run", results.clone())];
            page::speedup_plots(&runs.map(|(name, run)| (name.to_owned(), without_baselines(run))), &suites)
        };
        let is_benchmark = results.preset.parse().is_ok_and(|preset: Preset| preset != Preset::Check);
        let plots = json!(is_benchmark.then(plot).transpose()?);
        Ok(Self { snapshot: Snapshot::of(&results, suites)?, plots })
    }
}

fn without_baselines(mut results: Results) -> Results {
    results.rows.retain(|row| users_variant(&row.suite) == Some(&row.variant));
    results
}
