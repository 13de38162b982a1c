//! What the page in `web/` needs of the suites and reports. This is no stable API.

mod snapshot;

use serde::Serialize;
use wgsparse_gpu::{Context, Error, Result};

use crate::measure::footprint::check_fit;
use crate::measure::results::{Results, Status};
use crate::measure::runner::{Runner, Tilings, Timed};
use crate::measure::sampler::Sampling;
use crate::measure::selection::{LIST_HINT, Request, Selected};
use crate::measure::suite::Preset;
use crate::score;
use crate::suites::SUITES;
pub use snapshot::{Review, Snapshot};

/// As the command's.
const SEED: u32 = 0;
const PROGRAM: &str = "wgsparse-web";

/// Runs the suites on one device.
pub struct Harness {
    context: Context,
    identity: Identity,
    workload: Workload,
}

enum Workload {
    Score,
    Suites(Selection),
}

struct Selection {
    preset: Preset,
    /// As the command's `--case`.
    filter: Option<String>,
}

impl Selection {
    fn cases(&self, suites: &[String]) -> Result<Vec<Selected>> {
        let cases = self.filter.iter().cloned().collect();
        let request = Request { suites: suites.to_vec(), cases, ..Request::default() };
        // A page has no flags.
        let reword = |error: Error| Error::invalid(error.to_string().trim_end_matches(LIST_HINT).trim_end());
        request.select(SUITES, self.preset, SEED).map_err(reword)
    }

    /// The command line that would run the same cases.
    fn command(&self, suites: &[String]) -> Vec<String> {
        let words = [PROGRAM, if self.preset == Preset::Check { "check" } else { "bench" }].map(String::from);
        let mut command = [&words, suites, &[format!("--preset={}", self.preset)]].concat();
        command.extend(self.filter.iter().map(|filter| format!("--case={filter}")));
        command
    }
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
    /// `preset` is `score`, which has its own cases, or a preset of the suites. `filter` may be empty.
    pub fn new(context: &Context, identity: Identity, preset: &str, filter: &str) -> Result<Self> {
        let context = context.with_capabilities(|capabilities| {
            capabilities.memory_bytes = Some(identity.memory_bytes);
            capabilities.destroys_dropped_buffers = true;
        });
        if preset == score::PRESET {
            return Ok(Self { context: score::within_memory(&context), identity, workload: Workload::Score });
        }
        let filter = Some(filter.trim()).filter(|filter| !filter.is_empty()).map(String::from);
        Ok(Self {
            context,
            identity,
            workload: Workload::Suites(Selection { preset: preset.parse()?, filter }),
        })
    }

    /// Tells how much of each suite fits. If the filter matches no case of any, it gives the explanation.
    pub fn survey(&self, tell: impl Fn(&str, Fit)) -> Result<Option<String>> {
        let Workload::Suites(selection) = &self.workload else { return Ok(None) };
        let mut cases = 0;
        for suite in suite_names() {
            let fit = self.fit(selection, suite)?;
            cases += fit.cases;
            tell(suite, fit);
        }
        Ok(if cases == 0 { selection.cases(&[]).err().map(|error| error.to_string()) } else { None })
    }

    fn fit(&self, selection: &Selection, suite: &str) -> Result<Fit> {
        let cases = match selection.cases(&[suite.into()]) {
            // The filter is meant for another suite.
            Err(_) if selection.filter.is_some() => Vec::new(),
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
    /// and once more at the end. The score ignores `suites`.
    pub async fn run(
        &self,
        suites: &[String],
        announce: impl Fn(usize, usize, &str),
        save: impl Fn(Snapshot),
    ) -> Result<()> {
        let (cases, results, is_timed) = match &self.workload {
            Workload::Score => {
                let results = Results::new([PROGRAM, "score"].map(String::from).into(), SEED, score::PRESET);
                (score::cases(self.context.capabilities().software, SEED)?, results, true)
            }
            Workload::Suites(selection) => {
                let results = Results::new(selection.command(suites), SEED, selection.preset);
                (selection.cases(suites)?, results, selection.preset != Preset::Check)
            }
        };
        let save = |results: &Results| {
            let mut results = results.clone();
            for device in &mut results.devices {
                (device.name, device.driver) = (self.identity.name.clone(), self.identity.driver.clone());
            }
            Snapshot::of(&results, results.rows.last().map(|row| row.suite.as_str())).map(&save)
        };
        let mut runner = Runner {
            results,
            timed: is_timed.then_some(Timed { mode: None, sampling: Sampling::default() }),
            tilings: if is_timed { Tilings::Own } else { Tilings::EveryKernel },
            announce: &|done, title| announce(done, cases.len(), title),
            save: &save,
        };
        runner.run(&self.context, &cases).await?;
        runner.results.complete = !(is_timed && runner.results.has(Status::Wrong));
        save(&runner.results)
    }
}
