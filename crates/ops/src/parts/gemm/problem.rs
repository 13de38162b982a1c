//! The typical size of a kernel's products.

use std::fmt::{self, Display};

use super::Tiling;

/// A result of `m` × `n`, with sums of `k` terms.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Problem {
    pub m: usize,
    pub n: usize,
    pub k: usize,
    /// Products of that size in one dispatch.
    pub count: usize,
    /// Set when the rows differ between the products: the fewest rows that a tile is to be multiplied as.
    pub ragged_to: Option<usize>,
}

impl Problem {
    pub fn new([m, n, k]: [usize; 3], count: usize) -> Self {
        Self { m, n, k, count, ragged_to: None }
    }

    pub fn ragged_to(self, rows: usize) -> Self {
        Self { ragged_to: Some(rows), ..self }
    }

    pub(super) fn coarse(self) -> Self {
        let [m, n, k, count] = [self.m, self.n, self.k, self.count].map(coarse);
        Self { m, n, k, count, ..self }
    }

    pub(super) fn tiles(&self, tiling: Tiling) -> usize {
        self.count.saturating_mul(self.m.div_ceil(tiling.block_m) * self.n.div_ceil(tiling.block_n))
    }
}

/// Rounds to a power of two, so that one tuned choice serves the sizes near it.
pub(crate) fn coarse(size: usize) -> usize {
    (size - size / 4).min(1 << 24).next_power_of_two()
}

/// Prints the shape class.
impl Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { m, n, k, count, .. } = self.coarse();
        write!(f, "{count}x{m}x{n}x{k}")
    }
}
