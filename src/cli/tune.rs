//! `wgsparse tune`.

use clap::Args;
use std::path::{Path, PathBuf};
use wgsparse_bench::measure::tuner::Tuner;
use wgsparse_bench::report::table::wrap;
use wgsparse_bench::suites::SUITES;
use wgsparse_formats::files::{check_outputs, is_stream, make_directory, update_exclusively, write_bytes};
use wgsparse_formats::say;
use wgsparse_gpu::{Context, Error, Result, TuningFile};

use super::suite_options::{SamplingOptions, SuiteOptions};
use super::{DeviceOptions, Outcome, complain, print_table, progress, terminal_width};

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    selection: SuiteOptions,
    /// Tune only the classes whose names contain this; repeat for several
    #[arg(long = "class", value_name = "TEXT")]
    classes: Vec<String>,
    /// Print every candidate, not only the winners
    #[arg(long)]
    verbose: bool,
    /// The file to store the winners in, beside what it holds [default: the tuning file]
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    sampling: SamplingOptions,
}

pub(super) fn run(arguments: &Arguments, device: &DeviceOptions) -> Result<Outcome> {
    let context = device.open_untuned()?;
    let preset = arguments.selection.timing_preset(std::slice::from_ref(&context));
    let cases = match arguments.selection.select(SUITES, preset) {
        Ok(cases) => cases,
        Err(usage) => return Ok(usage),
    };
    let path = arguments.output.clone().map_or_else(|| device.tuning_path(), Ok)?;
    path.parent().into_iter().try_for_each(make_directory)?;
    check_outputs([&path], arguments.selection.input_files())?;

    let mut tuner = Tuner::new(&context, arguments.sampling.sampling(), &arguments.classes)?;
    // A stream cannot be rewritten, so it gets only the final choices.
    let is_rewritable = !is_stream(&path);
    let save = |tuner: &Tuner| if is_rewritable { store(&path, &context, tuner) } else { Ok(()) };
    let finished = tuner.tune(&cases, arguments.selection.seed, progress::bar(cases.len()), save);
    if !is_rewritable {
        store(&path, &context, &tuner)?;
    }
    print_table(&summary(&tuner, arguments.verbose), &[&Some(path.clone())])?;
    finished?;
    if !tuner.classes.is_empty() {
        say!("stored {} choices in {}", tuner.classes.len(), path.display());
    }
    let is_idle = |text: &&String| !tuner.classes.keys().any(|class| class.contains(*text));
    if tuner.found_wrong {
        return Ok(Outcome::Wrong);
    } else if !tuner.has_run {
        return Ok(complain(&"nothing was tuned: no case fits the device", Outcome::Error));
    } else if let Some(text) = arguments.classes.iter().find(is_idle) {
        let problem = format!("no class of these cases matches --class {text}; run without it to see them");
        return Ok(complain(&problem, Outcome::Usage));
    } else if tuner.classes.is_empty() {
        say!("note: these cases have nothing to tune");
    }
    Ok(Outcome::Done)
}

/// Adds the winners to what the file holds now, which another run may have changed.
fn store(path: &Path, context: &Context, tuner: &Tuner) -> Result<()> {
    if tuner.classes.is_empty() {
        return Ok(());
    }
    update_exclusively(path, || {
        let mut file = load_for_update(path)?;
        for (class, standings) in &tuner.classes {
            file.insert(context, class, standings.winner().0);
        }
        write_bytes(path, &serde_json::to_vec_pretty(&file).map_err(|error| Error::file(path, error))?)
    })
}

/// A file that cannot be read is kept under another name, not overwritten.
fn load_for_update(path: &Path) -> Result<TuningFile> {
    if is_stream(path) || !path.exists() {
        return Ok(TuningFile::default());
    }
    TuningFile::load(path).or_else(|error| {
        let mut names = (1..).map(|number| path.with_added_extension(format!("old{number}")));
        let kept = names.find(|name| !name.exists()).unwrap_or_default();
        std::fs::copy(path, &kept).map_err(|error| Error::file(&kept, error))?;
        say!("note: ignoring {error}; it is kept as {}", kept.display());
        Ok(TuningFile::default())
    })
}

fn summary(tuner: &Tuner, verbose: bool) -> String {
    let mut lines = Vec::new();
    let joined = |values: &[f64], digits: usize| {
        values.iter().map(|v| format!("{v:.digits$}")).collect::<Vec<_>>().join(" ")
    };
    for (class, standings) in &tuner.classes {
        let (winner, speedup) = standings.winner();
        let times = joined(&standings.built_in_ms, 4);
        lines.push(format!(
            "{class}: {winner}, {speedup:.3}x the built-in {} ({times} ms)",
            standings.built_in
        ));
        for (name, mean, speedups) in standings.ranking().into_iter().filter(|_| verbose) {
            lines.push(format!("  {mean:.3}x  {name}  ({})", joined(speedups, 2)));
        }
    }
    lines.iter().map(|line| wrap(line, 4, terminal_width())).collect()
}
