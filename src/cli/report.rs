//! `wgsparse report`.

use clap::{ArgGroup, Args};
use std::path::PathBuf;
use wgsparse_bench::measure::results::Results;
use wgsparse_bench::report::page::Page;
use wgsparse_bench::report::{csv, markdown, store};
use wgsparse_formats::{files, say};
use wgsparse_gpu::Result;

use super::Outcome;

#[derive(Args)]
#[command(group(ArgGroup::new("outputs").required(true).multiple(true)))]
pub struct Arguments {
    /// Result files of `bench`, `check` or the peers
    #[arg(required = true, value_name = "RESULTS")]
    results: Vec<PathBuf>,
    /// Write one self-contained page
    #[arg(long, value_name = "FILE", group = "outputs")]
    html: Option<PathBuf>,
    /// Write each plot as a file in this directory
    #[arg(long, value_name = "DIR", group = "outputs")]
    svg: Option<PathBuf>,
    /// Write all rows as CSV
    #[arg(long, value_name = "FILE", group = "outputs")]
    csv: Option<PathBuf>,
    /// Write all tables as Markdown
    #[arg(long, value_name = "FILE", group = "outputs")]
    markdown: Option<PathBuf>,
    /// What speed-ups are over: a run's letter, file or device, or a peer's variant [default: the fastest peer
    /// of each case, or else the first run]
    #[arg(long, value_name = "RUN|PEER")]
    baseline: Option<String>,
}

pub fn run(arguments: Arguments) -> Result<Outcome> {
    let load = |path: &PathBuf| Ok((path.display().to_string(), store::load(path)?));
    let loaded: Vec<(String, Results)> = arguments.results.iter().map(load).collect::<Result<_>>()?;
    for (name, results) in &loaded {
        if results.rows.is_empty() {
            say!("warning: {name} holds no rows");
        } else if !results.complete {
            say!("warning: {name} is of a run that did not finish");
        }
    }
    let is_drawn = arguments.html.is_some() || arguments.svg.is_some();
    let page = is_drawn.then(|| Page::new(&loaded, arguments.baseline.as_deref())).transpose()?;
    let mut plots = Vec::new();
    if let Some((directory, page)) = arguments.svg.as_ref().zip(page.as_ref()) {
        files::make_directory(directory)?;
        plots.extend(page.svg_files().into_iter().map(|(name, svg)| (directory.join(name), svg)));
    }
    let outputs = [&arguments.html, &arguments.csv, &arguments.markdown].into_iter().flatten();
    files::check_outputs(outputs.chain(plots.iter().map(|(path, _)| path)), &arguments.results)?;
    plots.iter().try_for_each(|(path, svg)| files::write_bytes(path, svg.as_bytes()))?;
    if let Some((path, page)) = arguments.html.as_ref().zip(page.as_ref()) {
        files::write_bytes(path, page.to_html()?.as_bytes())?;
    }
    if let Some(path) = &arguments.markdown {
        files::write_bytes(path, markdown::render_files(&loaded).as_bytes())?;
    }
    if let Some(path) = &arguments.csv {
        let merged = store::merge(loaded.into_iter().map(|(_, results)| results));
        files::write_bytes(path, csv::render(&merged).as_bytes())?;
    }
    Ok(Outcome::Done)
}
