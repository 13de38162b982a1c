//! Headings, lines and tables of plain text. Each output format escapes them in its own way.

use comfy_table::{CellAlignment, Table, TableStyle};
use serde::Serialize;

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Block {
    Heading(String),
    Lines(Vec<String>),
    Table(Grid),
}

impl Block {
    /// The lines that are not empty, if there are any.
    pub fn lines(lines: impl IntoIterator<Item = String>) -> Option<Self> {
        let lines: Vec<String> = lines.into_iter().filter(|line| !line.is_empty()).collect();
        (!lines.is_empty()).then_some(Block::Lines(lines))
    }
}

#[derive(Clone, Serialize)]
pub(super) struct Column {
    pub title: String,
    is_numeric: bool,
    #[serde(skip)]
    pub is_key: bool,
    pub cells: Vec<String>,
}

/// A table that is built by columns, and leaves out those with nothing in them.
#[derive(Default, Serialize)]
pub struct Grid {
    pub(super) columns: Vec<Column>,
}

impl Grid {
    /// A column that says which row this is. The keys come before the other columns.
    pub fn key<T>(&mut self, title: &str, rows: &[T], cell: impl FnMut(&T) -> Option<String>) {
        let place = self.columns.len();
        self.text(title, rows, cell);
        self.columns[place..].iter_mut().for_each(|column| column.is_key = true);
    }

    pub fn text<T>(&mut self, title: &str, rows: &[T], cell: impl FnMut(&T) -> Option<String>) {
        self.add(title, false, rows.iter().map(cell));
    }

    /// A column that is aligned on the right.
    pub fn numbers<T>(&mut self, title: &str, rows: &[T], cell: impl FnMut(&T) -> Option<String>) {
        self.add(title, true, rows.iter().map(cell));
    }

    fn add(&mut self, title: &str, is_numeric: bool, cells: impl Iterator<Item = Option<String>>) {
        let cells: Vec<String> = cells.map(Option::unwrap_or_default).collect();
        if cells.iter().any(|cell| !cell.is_empty()) {
            self.columns.push(Column { title: title.to_owned(), is_numeric, is_key: false, cells });
        }
    }

    pub(super) fn select(&self, columns: &[usize]) -> Self {
        Self { columns: columns.iter().map(|&column| self.columns[column].clone()).collect() }
    }

    /// Aligns the columns in a fixed-width font.
    pub fn lay_out(&self, style: TableStyle, escape: fn(&str) -> String) -> Table {
        let mut table = Table::new();
        table.load_style(style);
        table.set_header(self.columns.iter().map(|column| escape(&column.title)));
        for row in 0..self.columns.first().map_or(0, |column| column.cells.len()) {
            table.add_row(self.columns.iter().map(|column| escape(&column.cells[row])));
        }
        for (laid_out, column) in table.column_iter_mut().zip(&self.columns) {
            if column.is_numeric {
                laid_out.set_cell_alignment(CellAlignment::Right);
            }
        }
        table
    }

    pub fn numeric_columns(&self) -> impl Iterator<Item = bool> {
        self.columns.iter().map(|column| column.is_numeric)
    }
}
