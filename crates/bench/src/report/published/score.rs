//! The H200's score, and the time that its cases take to compile.

use super::path;
use crate::report::document::Grid;
use crate::report::numbers::time;
use crate::report::store;
use crate::score::{H200, Score, WIDTH};

/// A second run, which found the shaders in the driver's cache.
const AGAIN: &str = "results/h200-score-again.json";

/// The second run, so that its ratios show how well the score repeats.
pub(super) fn output() -> String {
    format!("```text\n{}```\n", Score::new(&store::load(&path(AGAIN)).unwrap()).unwrap().to_table(WIDTH))
}

pub(super) fn compile_times() -> Grid {
    let (first, again) = (store::parse(H200).unwrap(), store::load(&path(AGAIN)).unwrap());
    // A model is compiled while it loads, which its row does not time.
    let rows: Vec<_> = first.rows.iter().zip(&again.rows).filter(|(row, _)| row.suite != "model").collect();
    let mut grid = Grid::default();
    grid.text("suite", &rows, |(row, _)| Some(row.suite.clone()));
    grid.numbers("empty cache", &rows, |(row, _)| row.compile_ms.map(time));
    grid.numbers("filled cache", &rows, |(_, row)| row.compile_ms.map(time));
    grid
}
