//! `wgsparse score`.

use clap::Args;
use pollster::block_on;
use std::path::PathBuf;
use wgsparse_bench::measure::results::{Results, Status};
use wgsparse_bench::measure::runner::{Runner, Tilings, Timed};
use wgsparse_bench::measure::sampler::Sampling;
use wgsparse_bench::report::table::wrap;
use wgsparse_bench::score::{self, Score};
use wgsparse_formats::files::{check_outputs, write_bytes, write_json};
use wgsparse_formats::say;
use wgsparse_gpu::{Error, Result};

use super::{DeviceOptions, Outcome, complain, print, print_table, progress, terminal_width};

const SEED: u32 = 0;

#[derive(Args)]
pub struct Arguments {
    /// Write the score and its results as JSON; without a file, to stdout
    #[arg(long, value_name = "FILE")]
    json: Option<Option<PathBuf>>,
    /// Write the score as Markdown; without a file, to stdout
    #[arg(long, value_name = "FILE")]
    markdown: Option<Option<PathBuf>>,
}

pub(super) fn run(
    arguments: Arguments,
    device: &DeviceOptions,
    command_line: Vec<String>,
) -> Result<Outcome> {
    let to_stdout = [&arguments.json, &arguments.markdown].map(|output| *output == Some(None));
    if to_stdout == [true; 2] {
        return Ok(complain(
            &"--json and --markdown cannot both go to stdout; give one a file",
            Outcome::Usage,
        ));
    }
    let (json, markdown) = (arguments.json.flatten(), arguments.markdown.flatten());
    check_outputs(json.iter().chain(&markdown), device.tuning_input())?;
    let (results, stop) = measure(device, command_line)?;

    // No time is shown beside a wrong result. The JSON still holds the row, for a report of the fault.
    let score = Score::new(&results)?;
    json.iter().try_for_each(|path| write_json(path, &score.to_file()))?;
    if let Some((Status::Wrong, cause)) = results.first_failure() {
        return Ok(complain(
            &format!("there is no score, because a result was wrong: {cause}"),
            Outcome::Wrong,
        ));
    }
    markdown.iter().try_for_each(|path| write_bytes(path, score.to_markdown().as_bytes()))?;
    match to_stdout {
        [true, _] => print(&(serde_json::to_string(&score.to_file()).map_err(Error::invalid)? + "\n"))?,
        [_, true] => print(&score.to_markdown())?,
        _ => print_table(&score.to_table(terminal_width()), &[&json, &markdown])?,
    }
    if results.devices[0].kind != "host" {
        score.skips().for_each(|skip| note(&skip));
    }
    Ok(match (stop, results.first_failure()) {
        (Some(error), _) => complain(&error, Outcome::Error),
        (None, Some((_, cause))) => complain(&cause, Outcome::Error),
        (None, None) if !results.has(Status::Ok) => complain(&"every case was skipped", Outcome::Error),
        (None, None) => Outcome::Done,
    })
}

/// The results, and the error that ended the run early if one did.
fn measure(device: &DeviceOptions, command_line: Vec<String>) -> Result<(Results, Option<Error>)> {
    let context = match device.open_quietly() {
        Err(Error::NoAdapter(_)) if !device.is_named() => {
            note("`wgsparse devices` says why no adapter was found");
            None
        }
        context => Some(score::within_memory(&context?)),
    };
    context.iter().flat_map(|context| context.notes()).for_each(|text| note(text));
    let cases = score::cases(context.as_ref().is_none_or(|context| context.capabilities().software), SEED)?;
    let mut runner = Runner {
        results: Results::new(command_line, SEED, score::PRESET),
        timed: Some(Timed { mode: None, sampling: Sampling::default() }),
        tilings: Tilings::Own,
        announce: &progress::bar(cases.len()),
        save: &|_| Ok(()),
    };
    let stop = match &context {
        Some(context) => block_on(runner.run(context, &cases)).err(),
        None => block_on(runner.run_references(&cases, "no GPU adapter")).err(),
    };
    let mut results = runner.results;
    results.complete = stop.is_none() && !results.has(Status::Wrong);
    match stop {
        Some(error) if results.rows.is_empty() => Err(error),
        stop => Ok((results, stop)),
    }
}

fn note(text: &str) {
    say!("{}", wrap(&format!("note: {text}"), 2, terminal_width().min(score::WIDTH)).trim_end());
}
