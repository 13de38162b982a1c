//! The sizes that the CSR products share.

use wgsparse_gpu::{Planner, Result};

use super::Pattern;

/// About the threads that a large GPU runs at once.
pub(super) const DEVICE_THREADS: usize = 1 << 17;

/// The sizes of a product with a pattern of M × N.
#[derive(Clone, Copy)]
pub(crate) struct Sizes<'a> {
    pub pattern: &'a Pattern,
    pub batch: usize,
    pub k: usize,
}

impl Sizes<'_> {
    pub fn values(self) -> [usize; 2] {
        [self.batch, self.pattern.nnz()]
    }

    /// A dense tensor with a row for each row of the pattern.
    pub fn of_rows(self) -> [usize; 3] {
        [self.batch, self.pattern.shape()[0], self.k]
    }

    /// A dense tensor with a row for each column of the pattern.
    pub fn of_columns(self) -> [usize; 3] {
        [self.batch, self.pattern.shape()[1], self.k]
    }

    /// Fails on a tensor that is too large, by the operator's names for the three kinds above.
    pub(super) fn pieces(
        self,
        planner: &Planner,
        [values, of_rows, of_columns]: [&str; 3],
    ) -> Result<Pieces> {
        Ok(Pieces {
            values: planner.pieces(values, &self.values())?,
            of_rows: planner.pieces(of_rows, &self.of_rows())?,
            of_columns: planner.pieces(of_columns, &self.of_columns())?,
        })
    }
}

/// The bindings that each kind of tensor spans.
#[derive(Clone, Copy)]
pub(crate) struct Pieces {
    pub values: usize,
    pub of_rows: usize,
    pub of_columns: usize,
}

impl Pieces {
    /// Those of `b` and of `c` in a product with the pattern, or with its transpose.
    pub fn of_spmm(self, transposed: bool) -> [usize; 2] {
        if transposed { [self.of_rows, self.of_columns] } else { [self.of_columns, self.of_rows] }
    }
}
