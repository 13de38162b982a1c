//! What the page in `web/` needs of the suites and reports. This is no stable API.

use serde::Serialize;
use serde_json::{Value, json};
use wgsparse_gpu::{Context, Error, Result, distinct};

use crate::measure::footprint::check_fit;
use crate::measure::results::{Results, Row, Status};
use crate::measure::runner::{Runner, Tilings, Timed};
use crate::measure::sampler::Sampling;
use crate::measure::selection::{LIST_HINT, Request, Selected};
use crate::measure::suite::Preset;
use crate::report::{page, store, suite_tables};
use crate::suites::SUITES;

/// As the command's.
const SEED: u32 = 0;

/// Runs the suites on one device.
pub struct Harness {
    context: Context,
    identity: Identity,
    preset: Preset,
    /// As the command's `--case`.
    filters: Vec<String>,
}

/// What a browser does not tell wgpu.
pub struct Identity {
    pub name: String,
    pub driver: String,
    pub memory_bytes: u64,
}

/// How much of a suite the device can hold.
#[derive(Serialize)]
pub struct Fit {
    cases: usize,
    /// The cases of which some variant fits.
    fitting: usize,
    /// Why the first of the others does not.
    obstacle: Option<String>,
}

pub fn suite_names() -> Vec<&'static str> {
    SUITES.iter().map(|suite| suite.name).collect()
}

impl Harness {
    /// The `check` preset is not timed, and the others are. `filter` may be empty.
    pub fn new(context: &Context, identity: Identity, preset: &str, filter: &str) -> Result<Self> {
        let context = context.with_capabilities(|capabilities| {
            capabilities.memory_bytes = Some(identity.memory_bytes);
            capabilities.destroys_dropped_buffers = true;
        });
        let filters = Some(filter.trim()).filter(|filter| !filter.is_empty()).map(String::from);
        Ok(Self { context, identity, preset: preset.parse()?, filters: filters.into_iter().collect() })
    }

    fn select(&self, suites: &[String]) -> Result<Vec<Selected>> {
        let request = Request { suites: suites.to_vec(), cases: self.filters.clone(), ..Request::default() };
        // A page has no flags.
        let reword = |error: Error| Error::invalid(error.to_string().trim_end_matches(LIST_HINT).trim_end());
        request.select(SUITES, self.preset, SEED).map_err(reword)
    }

    /// Tells how much of each suite fits. If the filter matches no case of any, it gives the explanation.
    pub fn survey(&self, tell: impl Fn(&str, Fit)) -> Result<Option<String>> {
        let mut cases = 0;
        for suite in suite_names() {
            let fit = self.fit(suite)?;
            cases += fit.cases;
            tell(suite, fit);
        }
        Ok(if cases == 0 { self.select(&[]).err().map(|error| error.to_string()) } else { None })
    }

    fn fit(&self, suite: &str) -> Result<Fit> {
        let cases = match self.select(&[suite.into()]) {
            // The filter is meant for another suite.
            Err(_) if !self.filters.is_empty() => Vec::new(),
            cases => cases?,
        };
        let mut obstacles = Vec::new();
        for selected in &cases {
            let case = (selected.suite.case)(&selected.dimensions, SEED)?;
            let fits = selected.variants.iter().map(|variant| {
                check_fit(&*case, variant, &self.context)?;
                case.plan(&self.context, variant).map(drop)
            });
            obstacles.extend(fits.reduce(Result::or).and_then(Result::err));
        }
        let obstacle = obstacles.first().map(Error::to_string);
        Ok(Fit { cases: cases.len(), fitting: cases.len() - obstacles.len(), obstacle })
    }

    /// `announce` gets the cases done, their count and what comes next. `save` gets the results after each case,
    /// and once more at the end.
    pub async fn run(
        &self,
        suites: &[String],
        announce: impl Fn(usize, usize, &str),
        save: impl Fn(Snapshot),
    ) -> Result<()> {
        let cases = self.select(suites)?;
        let timed =
            (self.preset != Preset::Check).then_some(Timed { mode: None, sampling: Sampling::default() });
        let words = ["wgsparse-web", if timed.is_some() { "bench" } else { "check" }].map(String::from);
        let mut command = [&words, suites, &[format!("--preset={}", self.preset)]].concat();
        command.extend(self.filters.iter().map(|filter| format!("--case={filter}")));
        let save = |results: &Results| {
            let mut results = results.clone();
            for device in &mut results.devices {
                (device.name, device.driver) = (self.identity.name.clone(), self.identity.driver.clone());
            }
            Snapshot::of(&results, results.rows.last().map(|row| row.suite.as_str())).map(&save)
        };
        let mut runner = Runner {
            results: Results::new(command, SEED, self.preset),
            timed,
            tilings: if timed.is_some() { Tilings::Own } else { Tilings::EveryKernel },
            announce: &|done, title| announce(done, cases.len(), title),
            save: &save,
        };
        runner.run(&self.context, &cases).await?;
        runner.results.complete = !(timed.is_some() && runner.results.has(Status::Wrong));
        save(&runner.results)
    }
}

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
    /// Those that have changed.
    tables: Vec<SuiteTable>,
}

#[derive(Serialize)]
struct SuiteTable {
    suite: String,
    blocks: Value,
}

impl Snapshot {
    fn of<'a>(results: &Results, suites: impl IntoIterator<Item = &'a str>) -> Result<Self> {
        let device = results.devices.first().cloned().unwrap_or_default();
        let table = |suite: &str| {
            let rows: Vec<&Row> = results.rows.iter().filter(|row| row.suite == suite).collect();
            SuiteTable {
                suite: suite.into(),
                blocks: json!(suite_tables::suite_blocks(suite, &device, &rows)),
            }
        };
        Ok(Self {
            file: serde_json::to_string_pretty(results).map_err(Error::invalid)? + "\n",
            tally: results.tally(),
            failure: results.first_failure().map(|(_, cause)| cause),
            tables: suites.into_iter().map(table).collect(),
            notes: device.notes,
        })
    }
}

/// All that there is to show of a run that has ended.
#[derive(Serialize)]
pub struct Review {
    snapshot: Snapshot,
    /// The speed-ups over the published run. Null for a check.
    plots: Value,
}

impl Review {
    /// Both are result files.
    pub fn new(file: &str, published: &str) -> Result<Self> {
        let parse = |text: &str| store::parse(text).map_err(Error::invalid);
        let results = parse(file)?;
        let suites = distinct(results.rows.iter().map(|row| row.suite.as_str()));
        let plot = || {
            let runs = [("h200.json", &parse(published)?), ("this run", &results)];
            page::speedup_plots(&runs.map(|(name, run)| (name.to_owned(), without_baselines(run))), &suites)
        };
        let plots = (results.preset != Preset::Check.to_string()).then(plot).transpose()?;
        Ok(Self { snapshot: Snapshot::of(&results, suites)?, plots: json!(plots) })
    }
}

/// Keeps each suite's last variant, which is the one that users run.
fn without_baselines(results: &Results) -> Results {
    let is_for_users = |row: &Row| {
        SUITES.iter().any(|suite| suite.name == row.suite && suite.variants.last() == Some(&&*row.variant))
    };
    let mut results = results.clone();
    results.rows.retain(is_for_users);
    results
}
