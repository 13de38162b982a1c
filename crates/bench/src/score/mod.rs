//! One answer to how fast a device is: a case of each suite, beside a stored run of an NVIDIA H200.

mod cases;
#[cfg(test)]
mod tests;

use serde::Serialize;
use wgsparse_gpu::{Error, Result};

use crate::measure::results::{Device, Results, Row, Status};
use crate::measure::statistics::geometric_mean;
use crate::report::document::{Block, Grid};
use crate::report::summary::describe_peaks;
use crate::report::{markdown, numbers, store, table};
use cases::{LINES, Line, Rate};
pub use cases::{cases, within_memory};

/// What the results of a score record as their preset.
pub const PRESET: &str = "score";
/// `wgsparse score --json` on an H200.
pub const H200: &str = include_str!("h200.json");
/// The terminal's text is never wider, so that it can be pasted anywhere.
pub const WIDTH: usize = 80;

/// The score of the first device of some results.
#[derive(Serialize)]
pub struct Score<'a> {
    lines: Vec<Scored<'a>>,
    /// Of the lines' ratios. A CPU has none.
    pub geometric_mean: Option<f64>,
    #[serde(skip)]
    results: &'a Results,
    #[serde(skip)]
    device: &'a Device,
}

#[derive(Serialize)]
struct Scored<'a> {
    suite: &'static str,
    title: &'static str,
    rate: Option<f64>,
    unit: &'static str,
    share_of_peak: Option<f64>,
    /// The H200's time over this device's.
    ratio_to_h200: Option<f64>,
    #[serde(skip)]
    row: &'a Row,
}

/// A result file with its score, which readers of result files ignore.
#[derive(Serialize)]
pub struct ScoreFile<'a> {
    #[serde(flatten)]
    results: &'a Results,
    score: &'a Score<'a>,
}

impl Line {
    fn score<'a>(&self, results: &'a Results, device: &Device, h200: &Results) -> Option<Scored<'a>> {
        let case = self.case(device.is_cpu());
        let is_own = |row: &&Row| row.suite == self.suite && row.case == case;
        let row = results.rows.iter().find(is_own)?;
        let steps = || Some(row.case.get("steps")?.parse::<f64>().ok()? / row.median_ms()? / 1e3);
        let (rate, unit, share_of_peak) = match self.rate {
            Rate::Arithmetic => (row.tflop_per_s(), "TFLOP/s", row.share_of_multiply_add(device)),
            Rate::Traffic => (row.gb_per_s(), "GB/s", row.share_of_copy(device)),
            Rate::Tokens => (row.tokens_per_s(), "tokens/s", row.share_of_copy(device)),
            Rate::Steps => (steps(), "Msteps/s", None),
        };
        let stored = h200.rows.iter().find(is_own).and_then(Row::median_ms);
        let ratio_to_h200 = stored.zip(row.median_ms()).map(|(stored, own)| stored / own);
        let title = self.title(device.is_cpu());
        Some(Scored { suite: self.suite, title, rate, unit, share_of_peak, ratio_to_h200, row })
    }
}

impl<'a> Score<'a> {
    /// `results` may be those of a run that is still going on.
    pub fn new(results: &'a Results) -> Result<Self> {
        let h200 = store::parse(H200).map_err(Error::invalid)?;
        let device = results.devices.first().ok_or_else(|| Error::invalid("the results have no device"))?;
        let lines: Vec<_> = LINES.iter().filter_map(|line| line.score(results, device, &h200)).collect();
        let ratios: Vec<f64> = lines.iter().filter_map(|line| line.ratio_to_h200).collect();
        let geometric_mean = (!ratios.is_empty()).then(|| geometric_mean(ratios));
        Ok(Self { lines, geometric_mean, results, device })
    }

    pub fn blocks(&self) -> Vec<Block> {
        let (lines, mut grid) = (&self.lines, Grid::default());
        grid.key("suite", lines, |line| Some(line.suite.into()));
        grid.text("case, in f16", lines, |line| Some(line.title.into()));
        grid.numbers("rate", lines, |line| {
            Some(match line.rate {
                Some(rate) if line.unit == "TFLOP/s" && rate < 0.1 => {
                    format!("{} GFLOP/s", numbers::significant(rate * 1e3))
                }
                Some(rate) => format!("{} {}", numbers::significant(rate), line.unit),
                None => line.row.median_ms().map_or(line.row.status.to_string(), numbers::time),
            })
        });
        grid.numbers("of peak", lines, |line| line.share_of_peak.map(numbers::percent));
        grid.numbers("vs H200", lines, |line| line.ratio_to_h200.map(numbers::factor));
        let heading = format!("wgsparse {} on {}", self.results.producer_version, self.device.name);
        let above = Block::lines([self.describe_device(), describe_peaks(self.device)]);
        let below = Block::lines([self.conclusion()]);
        [Some(Block::Heading(heading)), above, Some(Block::Table(grid)), below]
            .into_iter()
            .flatten()
            .collect()
    }

    fn describe_device(&self) -> String {
        let Device { kind, driver, backend, tier, .. } = self.device;
        match &kind[..] {
            "host" => "No adapter was found, so no shader ran: these are the CPU references.".into(),
            _ => format!("Adapter: {kind}, {backend}, {driver}, {tier} tier"),
        }
    }

    fn conclusion(&self) -> String {
        let counted = self.lines.iter().filter(|line| line.ratio_to_h200.is_some()).count();
        match self.geometric_mean.map(numbers::factor) {
            Some(mean) if counted == LINES.len() => {
                format!("Score: {mean} an H200, the geometric mean of {counted} checked cases")
            }
            Some(mean) => {
                format!("Score: {mean} an H200, the geometric mean of {counted} of the {} cases", LINES.len())
            }
            None if self.device.is_cpu() => {
                "No score: this ran on the CPU, with smaller cases than a GPU gets.".into()
            }
            None => "No score: no case has been timed.".into(),
        }
    }

    /// Why each line that was skipped has no rate.
    pub fn skips(&self) -> impl Iterator<Item = String> {
        let skipped = self.lines.iter().filter(|line| line.row.status == Status::Skipped);
        skipped.map(|line| {
            format!("{} was skipped: {}", line.suite, line.row.reason.as_deref().unwrap_or_default())
        })
    }

    pub fn to_table(&self, width: usize) -> String {
        table::render_blocks(&self.blocks(), width.min(WIDTH))
    }

    pub fn to_markdown(&self) -> String {
        markdown::render_blocks(&self.blocks())
    }

    pub fn to_file(&'a self) -> ScoreFile<'a> {
        ScoreFile { results: self.results, score: self }
    }
}
