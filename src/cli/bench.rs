//! `wgsparse check` and `wgsparse bench`.

use clap::Args;
use pollster::block_on;
use std::cell::Cell;
use std::path::PathBuf;
use wgsparse_bench::measure::results::{Mode, Results, Status};
use wgsparse_bench::measure::runner::{Runner, Tilings, Timed};
use wgsparse_bench::measure::selection::Selected;
use wgsparse_bench::measure::suite::{Preset, Suite};
use wgsparse_bench::measure::thinning::thinned;
use wgsparse_bench::report::{csv, markdown, table};
use wgsparse_formats::files::{check_outputs, is_stream, write_bytes, write_json};
use wgsparse_formats::say;
use wgsparse_gpu::{Context, Error, Result};

use super::suite_options::{SamplingOptions, SuiteOptions};
use super::{DeviceOptions, Outcome, complain, print, print_table, progress, terminal_width};

#[derive(Args)]
pub struct CommonArguments {
    #[command(flatten)]
    selection: SuiteOptions,
    /// List the cases and their variants, and run nothing
    #[arg(long)]
    list: bool,
    /// Print every row with its error, its kernels and their times
    #[arg(long, short)]
    verbose: bool,
    /// Run on every adapter in turn
    #[arg(long, conflicts_with = "adapter")]
    all_adapters: bool,
    /// Write the results as JSON, anew as the run goes on
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Write the results as CSV
    #[arg(long, value_name = "FILE")]
    csv: Option<PathBuf>,
    /// Write the results as Markdown
    #[arg(long, value_name = "FILE")]
    markdown: Option<PathBuf>,
    /// What the results record of the command.
    #[arg(skip)]
    pub(super) command_line: Vec<String>,
}

#[derive(Args)]
pub struct CheckArguments {
    #[command(flatten)]
    pub(super) common: CommonArguments,
    /// Run every case with every tiling that the rules can choose on this device [default: enough to meet every kernel]
    #[arg(long)]
    all_tilings: bool,
}

#[derive(Args)]
pub struct BenchArguments {
    #[command(flatten)]
    pub(super) common: CommonArguments,
    /// The timing mode [default: each suite's own]
    #[arg(long, value_name = "hot|cold|wall")]
    mode: Option<Mode>,
    #[command(flatten)]
    sampling: SamplingOptions,
}

pub(super) fn check(
    CheckArguments { common: arguments, all_tilings }: &CheckArguments,
    device: &DeviceOptions,
    suites: &'static [Suite],
) -> Result<Outcome> {
    let preset = arguments.selection.preset.unwrap_or(Preset::Check);
    let tilings = match preset {
        _ if *all_tilings => Tilings::All,
        Preset::Check => Tilings::EveryKernel,
        Preset::Quick | Preset::Full => Tilings::Own,
    };
    match arguments.selection.select(suites, preset) {
        Ok(cases) if arguments.list => device.check_named().and_then(|()| list(&cases)),
        Ok(cases) => arguments.execute(device, &arguments.open(device)?, &cases, preset, None, tilings),
        Err(usage) => Ok(usage),
    }
}

pub(super) fn bench(
    arguments: &BenchArguments,
    device: &DeviceOptions,
    suites: &'static [Suite],
) -> Result<Outcome> {
    let common = &arguments.common;
    let (contexts, preset) = match common.open(device) {
        Ok(contexts) => {
            let preset = common.selection.timing_preset(&contexts);
            (contexts, preset)
        }
        Err(error) if device.is_named() => return Err(error),
        Err(Error::NoAdapter(_)) if common.list => (Vec::new(), common.selection.timing_preset(&[])),
        Err(Error::NoAdapter(advice)) => {
            say!("note: {advice}\nnote: timing only the CPU references, at the quick sizes");
            (Vec::new(), Preset::Quick)
        }
        Err(error) => return Err(error),
    };
    let timed = Timed { mode: arguments.mode, sampling: arguments.sampling.sampling() };
    match common.selection.select(suites, preset) {
        Ok(cases) if common.list => list(&cases),
        Ok(cases) => common.execute(device, &contexts, &cases, preset, Some(timed), Tilings::Own),
        Err(usage) => Ok(usage),
    }
}

fn list(cases: &[Selected]) -> Result<Outcome> {
    let line =
        |case: &Selected| format!("{} {}: {}\n", case.suite.name, case.dimensions, case.variants.join(", "));
    print(&cases.iter().map(line).collect::<String>())?;
    Ok(Outcome::Done)
}

fn thin(context: &Context, cases: &[Selected], seed: u32) -> Vec<Selected> {
    let kept = thinned(context, cases, seed);
    let [all, rows] = [cases, &kept].map(|cases| cases.iter().map(|case| case.variants.len()).sum::<usize>());
    if rows < all {
        say!("note: {rows} of the {all} rows meet every kernel; --all-tilings runs them all");
    }
    kept
}

impl CommonArguments {
    fn open(&self, device: &DeviceOptions) -> Result<Vec<Context>> {
        if self.all_adapters { device.open_all() } else { Ok(vec![device.open()?]) }
    }

    fn execute(
        &self,
        device: &DeviceOptions,
        contexts: &[Context],
        cases: &[Selected],
        preset: Preset,
        timed: Option<Timed>,
        tilings: Tilings,
    ) -> Result<Outcome> {
        check_outputs(
            self.outputs().into_iter().flatten(),
            self.selection.input_files().into_iter().chain(device.tuning_input()),
        )?;
        let mut results = Results::new(self.command_line.clone(), self.selection.seed, preset);
        // A stream cannot be rewritten, so it gets only the final results.
        let rewritable = self.json.as_ref().filter(|path| !is_stream(path));
        let saved_rows = Cell::new(0);
        let save = |results: &Results| match rewritable {
            Some(path) if is_worth_saving(results.rows.len(), saved_rows.get()) => {
                saved_rows.set(results.rows.len());
                write_json(path, results)
            }
            _ => Ok(()),
        };

        let mut stop = None;
        for context in contexts.iter().map(Some).chain(contexts.is_empty().then_some(None)) {
            if timed.is_some() && results.has(Status::Wrong) {
                break;
            }
            let is_thinned = tilings == Tilings::EveryKernel && !self.selection.picks_cases();
            let cases = &match context.filter(|context| is_thinned && context.capabilities().software) {
                Some(context) => thin(context, cases, self.selection.seed),
                None => cases.to_vec(),
            };
            let announce = &progress::bar(cases.len());
            let mut runner = Runner { results, timed, tilings, announce, save: &save };
            match context {
                Some(context) => stop = stop.or(block_on(runner.run(context, cases)).err()),
                None => block_on(runner.run_references(cases, "no GPU adapter"))?,
            }
            results = runner.results;
        }
        results.complete = stop.is_none() && !(timed.is_some() && results.has(Status::Wrong));
        if !results.rows.is_empty() {
            self.publish(&results)?;
        }
        Ok(conclude(&results, timed.is_some(), stop))
    }

    fn outputs(&self) -> [&Option<PathBuf>; 3] {
        [&self.json, &self.csv, &self.markdown]
    }

    /// One destination that fails does not keep the results from the others.
    fn publish(&self, results: &Results) -> Result<()> {
        let attempts = [
            self.json.iter().try_for_each(|path| write_json(path, results)),
            self.csv.iter().try_for_each(|path| write_bytes(path, csv::render(results).as_bytes())),
            self.markdown.iter().try_for_each(|path| write_bytes(path, markdown::render(results).as_bytes())),
            print_table(&table::render(results, self.verbose, terminal_width()), &self.outputs()),
        ];
        attempts.into_iter().collect()
    }
}

/// Rewriting a long run's file after every case would cost the square of its rows.
fn is_worth_saving(rows: usize, saved_rows: usize) -> bool {
    rows <= 1000 || rows - saved_rows >= saved_rows / 50
}

/// Sums the run up on stderr; a wrong result outranks an error.
fn conclude(results: &Results, is_timed: bool, stop: Option<Error>) -> Outcome {
    let rows = &results.rows;
    say!("{}", results.tally());
    let stopped = stop.map_or(Outcome::Done, |error| complain(&error, Outcome::Error));
    if let Some((status, cause)) = results.first_failure() {
        return complain(&cause, if status == Status::Wrong { Outcome::Wrong } else { Outcome::Error });
    }
    if stopped == Outcome::Done && !results.has(Status::Ok) {
        let reason = rows.first().and_then(|row| row.reason.as_deref()).unwrap_or_default();
        let cause = format!("every case was skipped, the first for this reason: {reason}");
        let work = if is_timed { "timed" } else { "checked" };
        return complain(&format!("nothing was {work}: {cause}"), Outcome::Error);
    }
    stopped
}

#[cfg(test)]
mod tests {
    use clap::Parser;
    use wgsparse_bench::measure::footprint::Footprint;
    use wgsparse_bench::measure::subject::subject;
    use wgsparse_bench::measure::suite::{Case, Dimension, Prepare, Work};
    use wgsparse_gpu::{DType, HostTensor, with};
    use wgsparse_ops::dense::{Config, DenseKernels};
    use wgsparse_reference::{Sources, dense};

    use super::*;
    use crate::cli::{Arguments, Command};

    /// A square product whose kernel transposes `b` when it should not. That is harmless only at size 1.
    struct Transposing(usize);

    impl Case for Transposing {
        fn work(&self, _: &str) -> Work {
            Work::default()
        }

        fn footprint(&self, _: &str) -> Footprint {
            Footprint::default()
        }

        fn run_reference(&self) -> Result<()> {
            unreachable!("the test has an adapter")
        }

        fn plan(&self, _: &Context, _: &str) -> Result<Option<wgsparse_gpu::Plan>> {
            Ok(None)
        }

        fn load(&self, context: &Context) -> Result<Prepare> {
            let source = HostTensor::random(DType::F32, &[self.0; 2], 0, 1.0)?;
            let config = with!(Config::new(DType::F32, self.0, self.0, self.0), trans_b = true);
            let sources = Sources::new().with("a", &source).with("b", &source);
            subject::<DenseKernels>(config).load(
                context,
                &sources,
                vec![dense::product(&source, &source, false, false)],
            )
        }
    }

    const WRONG: &[Suite] = &[Suite {
        name: "wrong",
        operators: &[],
        commands: &[],
        mode: Mode::Hot,
        variants: &["transposing"],
        flags: &[],
        dimensions: |_| vec![Dimension::new("size", &[1, 9, 10])],
        grids: |_| Vec::new(),
        case: |dimensions, _| Ok(Box::new(Transposing(dimensions.size("size")?))),
    }];

    #[test]
    fn a_long_run_is_saved_at_a_cost_that_grows_as_its_rows_do() {
        let (mut saved, mut written) = (0, 0);
        for rows in 1..=100_000 {
            if is_worth_saving(rows, saved) {
                (saved, written) = (rows, written + rows);
            }
            assert!(rows - saved <= if rows <= 1000 { 0 } else { rows / 50 });
        }
        assert!(written < 60 * 100_000, "{written}");
    }

    #[test]
    fn a_wrong_kernel_ends_in_exit_2_with_no_timing() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("results.json");
        let words = ["wgsparse", "bench", "--no-tuning", "--samples=2", "--json", path.to_str().unwrap()];
        let Arguments { command: Command::Bench(arguments), device } = Arguments::parse_from(words) else {
            unreachable!()
        };
        assert_eq!(bench(&arguments, &device, WRONG).unwrap() as u8, 2);
        let rows = wgsparse_bench::report::store::load(&path).unwrap().rows;
        let outcomes: Vec<_> = rows.iter().map(|row| (row.status, row.timing.is_some())).collect();
        assert_eq!(outcomes, [(Status::Ok, false), (Status::Wrong, false)]);
        assert!(rows[1].reason.as_ref().unwrap().contains("row 0, column 0"), "{:?}", rows[1].reason);
    }
}
