//! Results for the terminal, within its width.

use comfy_table::{LineStyle, Table, TableStyle};
use textwrap::{Options, WordSplitter};
use wgsparse_formats::text::printable;

use super::cases::join_present;
use super::document::{Block, Grid};
use super::suite_tables::{self, Detail};
use super::summary;
use crate::measure::results::Results;

const STYLE: TableStyle = TableStyle::new().header_separator(LineStyle::none().fill('-'));
/// Between two columns, and before a line that belongs to the one above it.
const GAP: u16 = 2;

/// A line for each suite. The tables follow if rows were timed or if `is_verbose`.
pub fn render(results: &Results, is_verbose: bool, width: usize) -> String {
    let mut blocks = summary::blocks(results);
    if is_verbose || results.rows.iter().any(|row| row.timing.is_some()) {
        blocks.extend(suite_tables::blocks(results, if is_verbose { Detail::Full } else { Detail::Brief }));
    }
    render_blocks(&blocks, width)
}

pub fn render_blocks(blocks: &[Block], width: usize) -> String {
    let mut text = String::new();
    for block in blocks {
        match block {
            Block::Heading(heading) => text += &format!("\n{}", wrap(heading, 0, width)),
            Block::Lines(lines) => text.extend(lines.iter().map(|line| wrap(line, GAP.into(), width))),
            Block::Table(grid) => text += &fit(grid, width),
        }
    }
    text.trim_start_matches('\n').to_owned()
}

/// Breaks a line at its spaces, and indents the parts after the first.
pub fn wrap(line: &str, indent: usize, width: usize) -> String {
    let indent = " ".repeat(indent.min(width / 2));
    let options = Options::new(width).subsequent_indent(&indent).word_splitter(WordSplitter::NoHyphenation);
    textwrap::fill(&printable(line), options) + "\n"
}

/// A table that is too wide loses no cell. Its leading key columns become lines above their rows, and if that is
/// not enough, its other columns are shared out between several tables.
fn fit(grid: &Grid, width: usize) -> String {
    let (keys, values): (Vec<usize>, Vec<usize>) =
        (0..grid.columns.len()).partition(|&column| grid.columns[column].is_key);
    let widths = grid.lay_out(STYLE, printable).column_max_content_widths();
    let fits = |columns: &[usize], indent: u16| {
        let taken: usize = columns.iter().map(|&column| usize::from(widths[column]) + usize::from(GAP)).sum();
        usize::from(indent) + taken <= width + usize::from(GAP)
    };
    let part = |values: &[usize]| {
        (0..=keys.len()).find_map(|moved| {
            let (columns, indent) = ([&keys[moved..], values].concat(), if moved > 0 { GAP } else { 0 });
            (!columns.is_empty() && fits(&columns, indent)).then_some((moved, columns, indent))
        })
    };
    let (mut parts, mut rest) = (Vec::new(), &values[..]);
    while !grid.columns.is_empty() && (parts.is_empty() || !rest.is_empty()) {
        let counts = (rest.len().min(1)..=rest.len()).rev();
        let longest = counts.into_iter().find_map(|count| Some((count, part(&rest[..count])?)));
        let (count, text) = match longest {
            Some((count, (moved, columns, indent))) => {
                (count, grouped(grid, &keys[..moved], &columns, indent, width))
            }
            None => (rest.len().min(1), listed(grid, &keys, rest.first().copied(), width)),
        };
        parts.push(text);
        rest = &rest[count..];
    }
    parts.join("\n")
}

/// A row's cells in the `keys` columns, as `key=value` words.
fn describe(grid: &Grid, keys: &[usize], row: usize) -> String {
    let cells = keys.iter().map(|&key| (&grid.columns[key].title, &grid.columns[key].cells[row]));
    join_present(
        cells.filter(|(_, cell)| !cell.is_empty()).map(|(title, cell)| format!("{title}={cell}")),
        " ",
    )
}

/// The table of `columns`, with a line wherever the cells of the `moved` columns change.
fn grouped(grid: &Grid, moved: &[usize], columns: &[usize], indent: u16, width: usize) -> String {
    let mut table: Table = grid.select(columns).lay_out(STYLE, printable);
    for (place, column) in table.column_iter_mut().enumerate() {
        column.set_padding((if place == 0 { indent } else { GAP }, 0));
    }
    let mut lines = table.lines().map(|line| line.trim_end().to_owned() + "\n");
    let (mut text, mut group): (String, _) = (lines.by_ref().take(2).collect(), String::new());
    for (row, line) in lines.enumerate() {
        let own = describe(grid, moved, row);
        if own != group {
            text += &wrap(&own, 0, width);
            group = own;
        }
        text += &line;
    }
    text
}

/// A column that is too wide even alone, as wrapped lines.
fn listed(grid: &Grid, keys: &[usize], column: Option<usize>, width: usize) -> String {
    let line = |row: usize| {
        let cell =
            column.map(|column| &grid.columns[column]).map(|column| (&column.title, &column.cells[row]));
        let value = match cell {
            Some((_, cell)) if cell.is_empty() => return None,
            Some((title, cell)) => format!("{title}: {cell}"),
            None => String::new(),
        };
        Some(wrap(&join_present([describe(grid, keys, row), value], ", "), GAP.into(), width))
    };
    (0..grid.columns[0].cells.len()).filter_map(line).collect()
}
