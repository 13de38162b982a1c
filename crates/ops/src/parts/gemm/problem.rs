//! The typical size of a kernel's products.

use std::fmt::{self, Display};

use super::Tiling;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Problem {
    pub rows: usize,
    pub cols: usize,
    pub depth: usize,
    /// Products of that size in one dispatch.
    pub count: usize,
    /// Set when the rows differ between the products: the fewest rows that a tile is to be multiplied as.
    pub ragged_to: Option<usize>,
}

impl Problem {
    pub fn new([rows, cols, depth]: [usize; 3], count: usize) -> Self {
        Self { rows, cols, depth, count, ragged_to: None }
    }

    pub fn ragged_to(self, rows: usize) -> Self {
        Self { ragged_to: Some(rows), ..self }
    }

    pub(super) fn coarse(self) -> Self {
        let [rows, cols, depth, count] = [self.rows, self.cols, self.depth, self.count].map(coarse);
        Self { rows, cols, depth, count, ..self }
    }

    pub(super) fn tiles(&self, tiling: Tiling) -> usize {
        self.count.saturating_mul(self.rows.div_ceil(tiling.rows) * self.cols.div_ceil(tiling.cols))
    }
}

/// Rounds to a power of two, so that one tuned choice serves the sizes near it.
pub(crate) fn coarse(size: usize) -> usize {
    (size - size / 4).min(1 << 24).next_power_of_two()
}

/// Prints the shape class.
impl Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { rows, cols, depth, count, .. } = self.coarse();
        write!(f, "{count}x{rows}x{cols}x{depth}")
    }
}
