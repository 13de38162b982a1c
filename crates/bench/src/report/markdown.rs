//! Results as Markdown.

use comfy_table::presets::ASCII_MARKDOWN;
use wgsparse_formats::text::printable;

use super::document::{Block, Grid};
use super::suite_tables::{self, Detail};
use super::{page, store, summary};
use crate::measure::results::Results;

/// The terminal's verbose output, with GitHub's table syntax.
pub fn render(results: &Results) -> String {
    let tables = suite_tables::blocks(results, Detail::Full);
    render_blocks(&summary::blocks(results).into_iter().chain(tables).collect::<Vec<_>>())
}

/// Several files, after the sentences that say which of their runs is faster.
pub fn render_files(files: &[(String, Results)]) -> String {
    let tables = render(&store::merge(files.iter().map(|(_, results)| results.clone())));
    match Block::lines(page::headlines(files)) {
        Some(headlines) => format!("{}\n{tables}", render_blocks(&[headlines])),
        None => tables,
    }
}

pub(crate) fn render_blocks(blocks: &[Block]) -> String {
    let item = |line: &String| format!("- {}\n", escape_line(line));
    let paragraphs = blocks.iter().map(|block| match block {
        Block::Heading(heading) => format!("### {}\n", escape(heading)),
        Block::Lines(lines) => lines.iter().map(item).collect(),
        Block::Table(grid) => table(grid),
    });
    paragraphs.collect::<Vec<_>>().join("\n")
}

fn table(grid: &Grid) -> String {
    let mut lines: Vec<String> = grid.lay_out(ASCII_MARKDOWN, escape).lines().collect();
    if let Some(rule) = lines.get_mut(1) {
        let cells = rule.split('|').skip(1).zip(grid.numeric_columns());
        let aligned = cells.map(|(dashes, is_numeric)| match dashes.get(1..) {
            Some(shorter) if is_numeric => format!("{shorter}:|"),
            _ => format!("{dashes}|"),
        });
        *rule = format!("|{}", aligned.collect::<String>());
    }
    lines.join("\n") + "\n"
}

/// Keeps text from becoming markup, HTML, a link, a mention or a new cell.
fn escape(text: &str) -> String {
    let mut escaped = String::new();
    for character in printable(text).chars() {
        match character {
            '<' => escaped.push_str("&lt;"),
            '>' => escaped.push_str("&gt;"),
            '&' => escaped.push_str("&amp;"),
            '\\' | '`' | '*' | '_' | '[' | ']' | '|' | '~' | '#' | '$' | '@' => {
                escaped.extend(['\\', character]);
            }
            _ => escaped.push(character),
        }
    }
    escaped.replace("://", "\\://").replace("www.", "www\\.")
}

/// The start of a line could also open a list or a rule.
fn escape_line(text: &str) -> String {
    let mut line = escape(text).trim_start().to_owned();
    let rest = line.trim_start_matches(|character: char| character.is_ascii_digit());
    if rest.starts_with(['-', '+', '.', ')']) {
        line.insert(line.len() - rest.len(), '\\');
    }
    line
}
