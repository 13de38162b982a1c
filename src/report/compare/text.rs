//! A comparison as tables.

use super::estimate::Ratio;
use super::{Change, Comparison, DevicePair, Side, Unmatched, Verdict};
use crate::bench::results::Status;
use crate::report::cases::{Dimensions, describe, group_by, join_present};
use crate::report::document::{Block, Grid};
use crate::report::{markdown, numbers, table};

impl Comparison<'_> {
    pub fn to_table(&self) -> String {
        table::render_blocks(&self.blocks())
    }

    /// Holds the warnings too, which the terminal gets on stderr.
    pub fn to_markdown(&self) -> String {
        let mut blocks = self.blocks();
        blocks.extend(Block::lines(self.warnings.iter().map(|w| format!("warning: {w}"))));
        markdown::render_blocks(&blocks)
    }

    /// The summary comes last, where a terminal leaves it in view.
    fn blocks(&self) -> Vec<Block> {
        let mut blocks = Vec::new();
        for pair in &self.devices {
            for (suite, rows) in group_by(&pair.rows, |row| row.suite) {
                let sides = (self.devices.len() > 1).then(|| pair.sides());
                let dimensions = Dimensions::of(rows.iter().map(|row| row.case));
                let grid = changes(&dimensions, &rows);
                blocks.push(Block::Heading(suite.to_owned()));
                blocks.extend(Block::lines(sides.into_iter().flatten().chain([dimensions.constant])));
                blocks.push(Block::Table(grid));
            }
        }
        blocks.extend(one_sided("only in the old file", &self.only_old));
        blocks.extend(one_sided("only in the new file", &self.only_new));
        for pair in &self.devices {
            blocks.push(Block::Heading("summary, with geometric means".to_owned()));
            blocks.extend(pair.summary());
        }
        let finding = if self.regression { "a" } else { "no" };
        let threshold = numbers::percent(self.threshold);
        let conclusion = format!("{finding} regression at a threshold of {threshold}");
        blocks.extend((!self.is_empty()).then_some(Block::Heading(conclusion)));
        blocks
    }
}

impl DevicePair<'_> {
    fn sides(&self) -> [String; 2] {
        [format!("old: {}", self.old), format!("new: {}", self.new)]
    }

    /// The two sides, the count of each verdict, and the means.
    pub fn summary(&self) -> Vec<Block> {
        let verdicts = group_by(&self.rows, |row| row.verdict).into_iter();
        let counts = verdicts.map(|(verdict, rows)| format!("{} {}", rows.len(), word(verdict)));
        let counts = format!("rows: {}", join_present(counts, ", "));
        let means = &self.means;
        let mut grid = Grid::default();
        grid.text("suite", means, |mean| Some(mean.suite.to_owned()));
        grid.text("variant", means, |mean| Some(mean.variants.map_or("(suite)".to_owned(), variants)));
        grid.numbers("rows", means, |mean| Some(mean.rows.to_string()));
        add_ratio_columns(&mut grid, means, |mean| Some(mean.ratio));
        grid.text("verdict", means, |mean| Some(word(mean.verdict)));
        let lines = Block::lines(self.sides().into_iter().chain([counts]));
        let table = (!means.is_empty()).then_some(Block::Table(grid));
        lines.into_iter().chain(table).collect()
    }
}

fn changes(dimensions: &Dimensions, rows: &[&Change]) -> Grid {
    let mut grid = Grid::default();
    for &key in &dimensions.varying {
        grid.text(key, rows, |row| row.case.get(key).cloned());
    }
    grid.text("variant", rows, |row| Some(variants([row.old.variant, row.new.variant])));
    let time = |side: &Side| Some(side.median_ms.map_or(side.status.to_string(), numbers::time));
    grid.numbers("old", rows, |row| time(&row.old));
    grid.numbers("new", rows, |row| time(&row.new));
    add_ratio_columns(&mut grid, rows, |row| row.ratio);
    grid.text("verdict", rows, |row| Some(word(row.verdict)));
    grid.text("notes", rows, |row| {
        let (old, new) = (row.pair.old, row.pair.new);
        let tiers = old.tier.as_ref().zip(new.tier.as_ref());
        let tiers = tiers.filter(|(old, new)| old != new && !old.is_empty());
        let is_unsettled = [old, new].iter().filter_map(|r| r.timed()).any(|t| !t.settled);
        let notes = [
            tiers.map(|(old, new)| format!("{old} → {new}")),
            is_unsettled.then(|| "unsettled".to_owned()),
            new.reason.clone().filter(|_| row.verdict == Verdict::Broken),
        ];
        Some(join_present(notes.into_iter().flatten(), "; "))
    });
    grid
}

fn add_ratio_columns<T>(grid: &mut Grid, rows: &[T], ratio: fn(&T) -> Option<Ratio>) {
    grid.numbers("new/old", rows, |row| Some(numbers::significant(ratio(row)?.value)));
    grid.numbers("95% interval", rows, |row| {
        Some(ratio(row)?.interval?.map(numbers::significant).join(" to "))
    });
    grid.numbers("speed-up", rows, |row| Some(numbers::factor(1.0 / ratio(row)?.value)));
}

fn one_sided(title: &str, rows: &[Unmatched]) -> Vec<Block> {
    if rows.is_empty() {
        return Vec::new();
    }
    let cases = group_by(rows, |row| (row.device, row.suite, row.case));
    let mut grid = Grid::default();
    if rows.iter().any(|row| row.device != rows[0].device) {
        grid.text("device", &cases, |((device, ..), _)| Some(device.to_string()));
    }
    grid.text("suite", &cases, |((_, suite, _), _)| Some(suite.to_string()));
    grid.text("case", &cases, |((.., case), _)| Some(describe(case, case.keys())));
    grid.text("variants", &cases, |(_, rows)| {
        let names = rows.iter().map(|row| match row.status {
            Status::Ok => row.variant.to_owned(),
            status => format!("{} ({status})", row.variant),
        });
        Some(join_present(names, ", "))
    });
    vec![Block::Heading(title.to_owned()), Block::Table(grid)]
}

fn variants([old, new]: [&str; 2]) -> String {
    if old == new { old.to_owned() } else { format!("{old} → {new}") }
}

fn word(verdict: Verdict) -> String {
    format!("{verdict:?}").to_lowercase()
}
