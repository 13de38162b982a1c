//! The self-contained HTML page. `page.html` lays it out.

use minijinja::Environment;
use minijinja::value::Serde;
use serde::Serialize;
use std::collections::HashMap;
use wgsparse_formats::text::printable;
use wgsparse_gpu::{Error, Result};

use super::cases::distinct;
use super::compare::{DEFAULT_THRESHOLD, DevicePair};
use super::document::Block;
use super::plot::{Key, Plot, Speedups};
use super::run::Run;
use super::{plot, side_by_side, suite_tables};
use crate::measure::results::Results;

/// A table of more cases than this starts folded.
const MOST_CASES_UNFOLDED: usize = 16;

#[derive(Serialize)]
pub struct Page {
    headlines: Vec<String>,
    devices: Vec<Block>,
    speedup: Option<Plot>,
    differences: Vec<Block>,
    suites: Vec<Suite>,
    rooflines: Vec<Plot>,
    accuracy: Vec<Block>,
}

#[derive(Serialize)]
struct Suite {
    name: String,
    speedups: Vec<Plot>,
    plots: Vec<Plot>,
    medians: Vec<Block>,
    is_short: bool,
    details: Vec<Block>,
}

impl Page {
    /// Each file is a name and its contents. `baseline` names the run or peer that speed-ups are over.
    pub fn new(files: &[(String, Results)], baseline: Option<&str>) -> Result<Self> {
        let runs = runs_of(files);
        let key = Key::new(&runs);
        let speedups = Speedups::new(&runs, &key, baseline)?;
        let rows = runs.iter().flat_map(|run| &run.rows);
        let suites = distinct(rows.map(|row| row.suite.as_str()));
        let rooflines = (0..runs.len()).filter_map(|place| plot::roofline(&runs, place, &key).transpose());
        let pairs = pairs(&runs);
        let suite = |name: &&str| Suite::new(name, &runs, &key, &speedups);
        Ok(Self {
            headlines: describe_pairs(&runs, &pairs),
            devices: side_by_side::devices(&runs),
            speedup: speedups.overview()?,
            differences: differences(&pairs),
            suites: suites.iter().map(suite).collect::<Result<_>>()?,
            rooflines: rooflines.collect::<Result<_>>()?,
            accuracy: side_by_side::accuracy(&runs),
        })
    }

    pub fn to_html(&self) -> Result<String> {
        let mut environment = Environment::new();
        environment.add_filter("printable", |text: &str| printable(text));
        // The extension turns on escaping.
        environment
            .render_named_str("page.html", include_str!("page.html"), Serde(self))
            .map_err(|error| Error::invalid(format!("cannot lay out the page: {error}")))
    }

    /// Every plot's SVG, under a file name of its own.
    pub fn svg_files(&self) -> Vec<(String, &str)> {
        let plots = self.suites.iter().flat_map(|suite| &suite.plots);
        let speedups = self.suites.iter().flat_map(|suite| &suite.speedups);
        let mut uses = HashMap::new();
        let file_name = |plot: &Plot| {
            let stem = plot.file_stem();
            match *uses.entry(stem.clone()).and_modify(|n| *n += 1).or_insert(1) {
                1 if !stem.is_empty() => format!("{stem}.svg"),
                count => format!("{stem}_{count}.svg"),
            }
        };
        let plots: Vec<&Plot> = plots.chain(&self.rooflines).chain(&self.speedup).chain(speedups).collect();
        let names = plots.iter().copied().map(file_name);
        names.zip(plots.iter().map(|plot| plot.svg.as_str())).collect()
    }
}

impl Suite {
    fn new(name: &str, runs: &[Run], key: &Key, speedups: &Speedups) -> Result<Self> {
        let rows: Vec<_> =
            runs.iter().enumerate().map(|(place, run)| (key.label(place), run.rows_of(name))).collect();
        let cases = distinct(rows.iter().flat_map(|(_, rows)| rows).map(|row| &row.case));
        let mut details = Vec::new();
        for ((label, rows), run) in rows.iter().zip(runs) {
            if !rows.is_empty() {
                details.push(Block::Heading(label.to_string()));
                details.extend(suite_tables::suite_blocks(name, run.device, rows));
            }
        }
        Ok(Self {
            name: name.to_owned(),
            speedups: speedups.of_suite(name)?,
            plots: plot::sweeps(name, runs, key)?,
            medians: side_by_side::medians(name, &cases, runs),
            is_short: cases.len() <= MOST_CASES_UNFOLDED,
            details,
        })
    }
}

fn runs_of(files: &[(String, Results)]) -> Vec<Run<'_>> {
    files.iter().flat_map(|(name, results)| Run::split(name, results)).collect()
}

/// Only the speed-ups over the first file: the overview, and then those of each of `suites`.
pub fn speedup_plots(files: &[(String, Results)], suites: &[&str]) -> Result<Vec<Plot>> {
    let runs = runs_of(files);
    let key = Key::new(&runs);
    let speedups = Speedups::new(&runs, &key, None)?;
    let mut plots = Vec::from_iter(speedups.overview()?);
    for suite in suites {
        plots.extend(speedups.of_suite(suite)?);
    }
    Ok(plots)
}

/// The places of an old run and a new one, and their comparison.
type Pair<'a> = ([usize; 2], DevicePair<'a>);

/// Each run against the first before it that shares a row with it. A peer is always the baseline.
fn pairs<'a>(runs: &[Run<'a>]) -> Vec<Pair<'a>> {
    let pair = |earlier, later| {
        let mut places: [usize; 2] = [earlier, later];
        places.sort_by_key(|&place| !runs[place].is_peer());
        let pair = DevicePair::new(&runs[places[0]], &runs[places[1]], DEFAULT_THRESHOLD);
        (!pair.is_empty()).then_some((places, pair))
    };
    (0..runs.len()).filter_map(|later| (0..later).find_map(|earlier| pair(earlier, later))).collect()
}

/// Which run is faster, by how much and where, for each pair of the files' runs.
pub fn headlines(files: &[(String, Results)]) -> Vec<String> {
    let runs = runs_of(files);
    describe_pairs(&runs, &pairs(&runs))
}

fn describe_pairs(runs: &[Run], pairs: &[Pair]) -> Vec<String> {
    let name = |place: usize| {
        format!("run {} ({}, {})", side_by_side::letter(place), runs[place].device.name, runs[place].file)
    };
    pairs.iter().flat_map(|([old, new], pair)| pair.headline([&name(*old), &name(*new)])).collect()
}

fn differences(pairs: &[Pair]) -> Vec<Block> {
    let mut blocks = Vec::new();
    for (places, pair) in pairs {
        let [old, new] = places.map(side_by_side::letter);
        blocks.push(Block::Heading(format!("{new} against {old}")));
        blocks.extend(pair.summary());
        blocks.extend(Block::lines(pair.warnings()));
    }
    blocks
}
