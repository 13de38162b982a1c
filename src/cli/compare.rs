//! `wgsparse compare`.

use clap::Args;
use std::path::PathBuf;
use wgsparse_bench::report::compare::{Comparison, DEFAULT_THRESHOLD};
use wgsparse_bench::report::store;
use wgsparse_formats::text::printable;
use wgsparse_formats::{files, say};
use wgsparse_gpu::{Error, Result};

use super::{Outcome, print_table, terminal_width};

#[derive(Args)]
pub struct Arguments {
    /// The result file to measure against; may be a peer's
    old: PathBuf,
    /// The result file to judge; may be a peer's
    new: PathBuf,
    /// The least change in time that counts as faster or slower
    #[arg(long, value_name = "PERCENT", value_parser = parse_percent, default_value_t = DEFAULT_THRESHOLD * 100.0)]
    threshold: f64,
    /// Exit with 3 if a row or a variant is slower, or the new run is unfinished, lost its GPU, left rows
    /// untimed, or has a wrong row or an error
    #[arg(long)]
    fail_on_regression: bool,
    /// As --fail-on-regression, and every row of the old file must have run again
    #[arg(long)]
    require_all_rows: bool,
    /// List every row, not only those that changed
    #[arg(long)]
    all: bool,
    /// Also write the comparison as JSON
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Also write the comparison as Markdown
    #[arg(long, value_name = "FILE")]
    markdown: Option<PathBuf>,
}

fn parse_percent(text: &str) -> Result<f64, &'static str> {
    let percent = text.strip_suffix('%').unwrap_or(text).parse::<f64>().ok();
    let percent = percent.filter(|percent| (0.0..f64::INFINITY).contains(percent));
    percent.ok_or("expected a percentage of zero or more, such as 5 or 2.5%")
}

pub fn run(arguments: Arguments) -> Result<Outcome> {
    let inputs = [&arguments.old, &arguments.new];
    let (old, new) = (store::load(inputs[0])?, store::load(inputs[1])?);
    let outputs = [&arguments.json, &arguments.markdown];
    files::check_outputs(outputs.into_iter().flatten(), inputs)?;
    let [old_name, new_name] = inputs.map(|path| path.display().to_string());
    let threshold = arguments.threshold / 100.0;
    let mut comparison = Comparison::new((&old_name, &old), (&new_name, &new), threshold);
    if arguments.require_all_rows {
        comparison.require_all_rows();
    }
    let fails = (arguments.fail_on_regression || arguments.require_all_rows) && comparison.regression;
    // Finding no regression among no rows must not pass for a success.
    let is_usable = fails || !comparison.is_empty();
    if let Some(path) = arguments.json.as_ref().filter(|_| is_usable) {
        files::write_json(path, &comparison)?;
    }
    if let Some(path) = arguments.markdown.as_ref().filter(|_| is_usable) {
        files::write_bytes(path, comparison.to_markdown(arguments.all).as_bytes())?;
    }
    print_table(&comparison.to_table(arguments.all, terminal_width()), &outputs)?;
    let failure = if fails { "error" } else { "warning" };
    comparison.warnings.iter().for_each(|warning| say!("warning: {}", printable(warning)));
    comparison.failures.iter().for_each(|reason| say!("{failure}: {}", printable(reason)));
    if !is_usable {
        return Err(Error::invalid(format!(
            "{old_name} and {new_name} have no row in common; run the same suites and preset for both"
        )));
    }
    Ok(if fails { Outcome::Regression } else { Outcome::Done })
}
