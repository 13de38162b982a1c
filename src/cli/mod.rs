//! Arguments and exit codes.

mod bench;
mod compare;
mod device_options;
mod devices;
mod generate;
mod idle_flags;
mod progress;
mod report;
mod run;
mod score;
mod shaders;
mod suite_options;
mod tune;

use clap::error::ErrorKind;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use std::ffi::OsString;
use std::io::Write;
use std::path::PathBuf;
use wgsparse_bench::suites::SUITES;
use wgsparse_formats::say;
use wgsparse_gpu::Result;

use device_options::DeviceOptions;
pub use device_options::default_tuning_path;

/// Checks, times and runs sparse operators as WGSL compute shaders.
#[derive(Parser)]
#[command(name = "wgsparse", version)]
#[command(
    after_help = "Exit codes: 0 done, 1 error, 2 a result was wrong, 3 regression, 64 usage, 130 interrupted."
)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    device: DeviceOptions,
}

#[derive(Subcommand)]
enum Command {
    /// Say in a few lines how fast this GPU is, beside an NVIDIA H200
    Score(score::Arguments),
    /// List the adapters and their limits, and say why a GPU is missing
    Devices,
    /// Check every variant against the CPU reference
    Check(bench::CheckArguments),
    /// Check, then time, the workloads of each suite
    Bench(bench::BenchArguments),
    /// Run an operator on tensors from files
    Run(run::Arguments),
    /// Generate text with a language model
    Generate(generate::Arguments),
    /// Say what is faster or slower between two result files
    Compare(compare::Arguments),
    /// Draw result files as one HTML page, or convert them
    Report(report::Arguments),
    /// Find the fastest tiles for this device, and store them
    Tune(tune::Arguments),
    /// Write the kernels of the suites' cases as files, and run no case
    Shaders(shaders::Arguments),
}

/// How a command ended; the values are the exit codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Outcome {
    Done = 0,
    Error = 1,
    Wrong = 2,
    Regression = 3,
    Usage = 64,
    /// As a shell reports Ctrl-C.
    Interrupted = 130,
}

/// Runs the command with the arguments that follow its name, and gives its exit code.
pub fn main(arguments: Vec<OsString>) -> u8 {
    let words = [vec!["wgsparse".into()], arguments].concat();
    let parsed = Arguments::command().try_get_matches_from(&words).and_then(|matches| {
        let arguments =
            Arguments::from_arg_matches(&matches).map_err(|error| error.format(&mut Arguments::command()))?;
        Ok((idle_flags::find(&matches), arguments))
    });
    let outcome = match parsed {
        Ok((Some(idle), _)) => complain(&idle, Outcome::Usage),
        Ok((None, arguments)) => {
            execute(arguments, &words).unwrap_or_else(|error| complain(&error, Outcome::Error))
        }
        Err(error) => {
            let error = if error.kind() == ErrorKind::DisplayHelp {
                help_of_suites(&words).unwrap_or(error)
            } else {
                error
            };
            // If even that cannot be printed, the exit code still tells.
            drop(error.print());
            if error.use_stderr() { Outcome::Usage } else { Outcome::Done }
        }
    };
    outcome as u8
}

/// The help of a subcommand, with the dimensions of only the suites that its arguments name.
fn help_of_suites(words: &[OsString]) -> Option<clap::Error> {
    let others = words.iter().filter(|&word| word != "-h" && word != "--help");
    let matches = Arguments::command().ignore_errors(true).try_get_matches_from(others).ok()?;
    let (name, flags) = matches.subcommand()?;
    let suites: Vec<&String> = flags.try_get_many("suites").ok()??.collect();
    let command =
        Arguments::command().mut_subcommand(name, |command| suite_options::describe(command, &suites));
    command.try_get_matches_from(words).err()
}

fn execute(Arguments { mut command, device }: Arguments, words: &[OsString]) -> Result<Outcome> {
    let command_line: Vec<String> = words.iter().map(|word| word.to_string_lossy().into_owned()).collect();
    if let Command::Check(bench::CheckArguments { common, .. })
    | Command::Bench(bench::BenchArguments { common, .. }) = &mut command
    {
        common.command_line.clone_from(&command_line);
    }
    match command {
        Command::Score(arguments) => score::run(arguments, &device, command_line),
        Command::Devices => devices::run(&device),
        Command::Check(arguments) => bench::check(&arguments, &device, SUITES),
        Command::Bench(arguments) => bench::bench(&arguments, &device, SUITES),
        Command::Run(arguments) => run::run(&arguments, &device),
        Command::Generate(arguments) => generate::run(&arguments, &device),
        Command::Compare(arguments) => compare::run(arguments),
        Command::Report(arguments) => report::run(arguments),
        Command::Tune(arguments) => tune::run(&arguments, &device),
        Command::Shaders(arguments) => shaders::run(&arguments, &device),
    }
}

fn complain(error: &impl std::fmt::Display, outcome: Outcome) -> Outcome {
    say!("error: {error}");
    outcome
}

/// The columns that output may take: `COLUMNS`, or else the terminal's. Without either, what a log viewer shows.
fn terminal_width() -> usize {
    let given = std::env::var("COLUMNS").ok().and_then(|columns| columns.parse().ok());
    let measured = || terminal_size::terminal_size().map(|(width, _)| usize::from(width.0));
    given.filter(|&columns| columns > 0).or_else(measured).unwrap_or(100)
}

/// Prints a table, unless one of the `files` to be written is stdout too.
fn print_table(table: &str, files: &[&Option<PathBuf>]) -> Result<()> {
    let is_taken = files.iter().copied().flatten().any(|path| wgsparse_formats::files::is_stdout(path));
    if is_taken { Ok(()) } else { print(table) }
}

/// Writes results to stdout. A reader that has left, as `head` does, is no error.
fn print(text: &str) -> Result<()> {
    print_while_read(text).map(drop)
}

/// Like [`print`], and says whether there is still a reader.
fn print_while_read(text: &str) -> Result<bool> {
    let mut stdout = wgsparse_formats::files::Patient(std::io::stdout().lock());
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => {
            Err(wgsparse_gpu::Error::file("stdout", error))
        }
        written => Ok(written.is_ok()),
    }
}
