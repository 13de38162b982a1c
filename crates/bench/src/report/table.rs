//! Results for the terminal.

use comfy_table::{LineStyle, TableStyle};
use wgsparse_formats::text::printable;

use super::document::Block;
use super::suite_tables;
use crate::measure::results::Results;

const STYLE: TableStyle = TableStyle::new().header_separator(LineStyle::none().fill('-'));

/// One table for each device and suite.
pub fn render(results: &Results) -> String {
    render_blocks(&suite_tables::blocks(results))
}

pub(super) fn render_blocks(blocks: &[Block]) -> String {
    let mut lines = Vec::new();
    for block in blocks {
        match block {
            Block::Heading(heading) => lines.extend([String::new(), printable(heading)]),
            Block::Lines(text) => lines.extend(text.iter().map(|line| printable(line))),
            Block::Table(grid) => lines.push(grid.lay_out(STYLE, printable).trim_fmt()),
        }
    }
    let lines = lines.into_iter().skip_while(String::is_empty);
    lines.map(|line| line + "\n").collect()
}
