//! A comparison as tables.

use std::collections::HashMap;

use super::estimate::Ratio;
use super::peers::OverPeer;
use super::{Change, Comparison, DevicePair, Side, Unmatched, Verdict};
use crate::measure::results::{Case, Row, Status};
use crate::report::cases::{Dimensions, describe, group_by, join_present};
use crate::report::document::{Block, Grid};
use crate::report::{markdown, numbers, table};

/// Without `--all`, a table shows at most this many lines, the largest changes.
const MOST_LINES: usize = 20;

impl Comparison<'_> {
    /// `all` lists every row, not only those that changed.
    pub fn to_table(&self, all: bool, width: usize) -> String {
        table::render_blocks(&self.blocks(all), width)
    }

    /// Holds the warnings too, which the terminal gets on stderr.
    pub fn to_markdown(&self, all: bool) -> String {
        let mut blocks = self.blocks(all);
        blocks.extend(Block::lines(self.warnings.iter().map(|w| format!("warning: {w}"))));
        markdown::render_blocks(&blocks)
    }

    fn blocks(&self, all: bool) -> Vec<Block> {
        let mut blocks = Vec::new();
        blocks.extend(Block::lines(if self.is_empty() { self.failures.clone() } else { self.conclusion() }));
        for pair in &self.devices {
            blocks.push(Block::Heading("summary, with geometric means".to_owned()));
            blocks.extend(pair.summary());
        }
        for pair in &self.devices {
            blocks.extend(pair.details(all, self.devices.len() > 1));
        }
        blocks.extend(one_sided("only in the old file", &self.only_old, all));
        blocks.extend(one_sided("only in the new file", &self.only_new, all));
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
        grid.key("suite", means, |mean| Some(mean.suite.to_owned()));
        grid.key("variant", means, |mean| Some(mean.variants.map_or("(suite)".to_owned(), variants)));
        grid.numbers("rows", means, |mean| Some(mean.rows.to_string()));
        add_ratio_columns(&mut grid, means, |mean| Some(mean.ratio));
        grid.text("verdict", means, |mean| Some(word(mean.verdict)));
        let lines = Block::lines(self.sides().into_iter().chain([counts]));
        let table = (!means.is_empty()).then_some(Block::Table(grid));
        lines.into_iter().chain(table).chain(self.peer_summary()).collect()
    }

    fn peer_summary(&self) -> Vec<Block> {
        let variants = &self.over_fastest_peer;
        if variants.is_empty() {
            return Vec::new();
        }
        let mut grid = Grid::default();
        grid.key("suite", variants, |variant| Some(variant.suite.to_owned()));
        grid.key("variant", variants, |variant| Some(variant.variant.to_owned()));
        grid.numbers("cases", variants, |variant| Some(variant.tally.cases.to_string()));
        grid.numbers("won", variants, |variant| Some(variant.tally.won.to_string()));
        grid.numbers("speed-up", variants, |variant| Some(numbers::factor(variant.tally.mean)));
        grid.numbers("worst", variants, |variant| Some(numbers::factor(variant.tally.worst)));
        grid.numbers("best", variants, |variant| Some(numbers::factor(variant.tally.best)));
        vec![Block::Heading("wgsparse over the fastest peer of each case".to_owned()), Block::Table(grid)]
    }

    /// A table for each suite, of all its rows or of those that changed.
    fn details(&self, all: bool, names_sides: bool) -> Vec<Block> {
        let over_peers = self.over_fastest_peer.iter().flat_map(|variant| {
            variant.rows.iter().map(|over| ((variant.suite, variant.variant, over.case), over))
        });
        let (over_peers, mut blocks) = (over_peers.collect(), Vec::new());
        for (suite, mut rows) in group_by(&self.rows, |row| row.suite) {
            let dimensions = Dimensions::of(rows.iter().map(|row| row.case));
            let mut left_out = None;
            if !all {
                rows.retain(|row| row.has_changed());
                rows.sort_by(|a, b| b.urgency().total_cmp(&a.urgency()));
                left_out = shorten(&mut rows);
            }
            if rows.is_empty() {
                continue;
            }
            let grid = changes(&dimensions, &rows, &over_peers);
            blocks.push(Block::Heading(if all { suite.to_owned() } else { format!("changed in {suite}") }));
            let sides = names_sides.then(|| self.sides()).into_iter().flatten();
            blocks.extend(Block::lines(sides.chain([dimensions.constant])));
            blocks.push(Block::Table(grid));
            blocks.extend(left_out);
        }
        blocks
    }
}

impl Change<'_> {
    fn has_changed(&self) -> bool {
        let is_judged = matches!(self.verdict, Verdict::Slower | Verdict::Faster) && self.usual;
        is_judged || (self.old.status, self.old.mode) != (self.new.status, self.new.mode)
    }

    /// Rows that lost their time come first, then slower ones, then faster ones; each by the size of the change.
    fn urgency(&self) -> f64 {
        match self.ratio.map(|ratio| ratio.value) {
            Some(ratio) if ratio > 1.0 => ratio,
            Some(ratio) => -ratio,
            None => f64::INFINITY,
        }
    }
}

/// Keeps the first lines, and says how many went.
fn shorten<T>(lines: &mut Vec<T>) -> Option<Block> {
    let left_out = lines.drain(MOST_LINES.min(lines.len())..).count();
    Block::lines((left_out > 0).then(|| format!("and {left_out} more; --all lists them")))
}

/// `over_peers` is by suite, variant and case.
fn changes(
    dimensions: &Dimensions,
    rows: &[&Change],
    over_peers: &HashMap<(&str, &str, &Case), &OverPeer>,
) -> Grid {
    let mut grid = Grid::default();
    for &key in &dimensions.varying {
        grid.key(key, rows, |row| row.case.get(key).cloned());
    }
    grid.key("variant", rows, |row| Some(variants([row.old.variant, row.new.variant])));
    let time = |side: &Side| Some(side.median_ms.map_or(side.status.to_string(), numbers::time));
    grid.numbers("old", rows, |row| time(&row.old));
    grid.numbers("new", rows, |row| time(&row.new));
    add_ratio_columns(&mut grid, rows, |row| row.ratio);
    grid.text("verdict", rows, |row| Some(word(row.verdict)));
    grid.numbers("over fastest peer", rows, |row| {
        let ours = if row.pair.old.peer_of.is_empty() { row.old.variant } else { row.new.variant };
        let over = over_peers.get(&(row.suite, ours, row.case))?;
        Some(format!("{} {}", over.peer, numbers::factor(over.speedup)))
    });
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

fn one_sided(title: &str, rows: &[Unmatched], all: bool) -> Vec<Block> {
    if rows.is_empty() {
        return Vec::new();
    }
    let cases = group_by(rows, |row| (row.device, row.suite, row.case));
    if !all && cases.len() > MOST_LINES {
        let suites = group_by(rows, |row| row.suite).into_iter();
        let counts = join_present(suites.map(|(suite, rows)| format!("{} of {suite}", rows.len())), ", ");
        return vec![
            Block::Heading(title.to_owned()),
            Block::Lines(vec![format!("rows: {counts}; --all lists them")]),
        ];
    }
    let mut grid = Grid::default();
    if rows.iter().any(|row| row.device != rows[0].device) {
        grid.key("device", &cases, |((device, ..), _)| Some(device.to_string()));
    }
    grid.key("suite", &cases, |((_, suite, _), _)| Some(suite.to_string()));
    grid.key("case", &cases, |((.., case), _)| Some(describe(case, case.keys())));
    grid.text("variants", &cases, |(_, rows)| {
        let names = rows.iter().map(|row| match row.status {
            Status::Ok => row.variant.to_owned(),
            status => format!("{} ({status})", row.variant),
        });
        Some(join_present(names, ", "))
    });
    vec![Block::Heading(title.to_owned()), Block::Table(grid)]
}

pub(super) fn describe_row(row: &Row) -> String {
    join_present(
        [&row.suite, &describe(&row.case, row.case.keys()), &format!("variant {}", row.variant)],
        " ",
    )
}

pub(super) fn variants([old, new]: [&str; 2]) -> String {
    if old == new { old.to_owned() } else { format!("{old} → {new}") }
}

fn word(verdict: Verdict) -> String {
    format!("{verdict:?}").to_lowercase()
}
