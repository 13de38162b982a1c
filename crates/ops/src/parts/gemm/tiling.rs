//! A tile's shape, and how a workgroup takes it.

use serde::Serialize;
use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Tiling {
    pub rows: usize,
    pub cols: usize,
    /// The k of one step.
    pub depth: usize,
    /// Subgroups down and across the tile; threads in the FMA loop.
    pub grid: [usize; 2],
    /// The fragment's side; absent for the FMA loop.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fragment: Option<usize>,
    pub staging: Staging,
    /// The fewest rows that a short tile is multiplied as. Each halving adds a copy of the loop.
    pub least_rows: usize,
}

/// How operands reach the matrix units.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Staging {
    /// All through shared memory.
    Plain,
    /// Likewise, and a step's last fragments are held in registers, to hide the latency of the next one's first.
    Holding,
    /// The right operand goes from memory straight into fragments. Short tiles take steps of twice the depth.
    Direct,
    /// Both operands go straight into fragments, and the sum is one step.
    Shallow,
    /// The left operand goes straight into fragments, and the two right ones are staged.
    Narrow,
}

impl Tiling {
    /// A tiling on cooperative matrices, with `grid` subgroups down and across.
    pub fn matrix(fragment: usize, [rows, cols, depth]: [usize; 3], grid: [usize; 2]) -> Self {
        Self { rows, cols, depth, grid, fragment: Some(fragment), staging: Staging::Plain, least_rows: rows }
    }

    /// A tiling of the FMA loop, in which a thread owns `thread_rows` rows by eight columns.
    pub fn fma([rows, cols, depth]: [usize; 3], thread_rows: usize) -> Self {
        let grid = [(rows / thread_rows).max(1), (cols / 8).max(1)];
        Self { rows, cols, depth, grid, fragment: None, staging: Staging::Plain, least_rows: rows }
    }

    pub fn staged(self, staging: Staging) -> Self {
        Self { staging, ..self }
    }

    /// The same tile, multiplying short tiles with as few as `rows` rows where its grid allows.
    pub fn shrinking_to(mut self, rows: usize) -> Self {
        let smallest = (self.grid[0] * self.fragment.unwrap_or(1)).max(rows).max(8);
        let most_shrinking = if self.staging == Staging::Direct { 8 } else { 4 };
        while self.least_rows.is_multiple_of(2 * smallest) && self.least_rows > self.rows / most_shrinking {
            self.least_rows /= 2;
        }
        self
    }

    /// The rows of each copy of the loop, ascending.
    pub(super) fn block_ms(self) -> impl Iterator<Item = usize> {
        let doubling = std::iter::successors(Some(self.least_rows), |rows| Some(2 * rows));
        doubling.take_while(move |&rows| rows <= self.rows)
    }
}

/// Tuning files store this text.
impl fmt::Display for Tiling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let unit = if self.fragment.is_some() { "subgroups" } else { "threads" };
        write!(f, "{}x{}x{} by {}x{} {unit}", self.rows, self.cols, self.depth, self.grid[0], self.grid[1])?;
        let options = [
            (self.staging == Staging::Holding, "holding".into()),
            (self.staging == Staging::Direct, "direct".into()),
            (self.staging == Staging::Shallow, "shallow".into()),
            (self.staging == Staging::Narrow, "narrow".into()),
            (self.least_rows < self.rows, format!("down to {} rows", self.least_rows)),
        ];
        options.into_iter().filter(|(applies, _)| *applies).try_for_each(|(_, words)| write!(f, " {words}"))
    }
}
