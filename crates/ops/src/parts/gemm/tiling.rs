//! A tile's shape, and how a workgroup takes it.

use serde::Serialize;
use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tiling {
    pub block_m: usize,
    pub block_n: usize,
    /// The k of one step.
    pub block_k: usize,
    /// The subgroups down and across the tile. In the FMA loop they are threads.
    pub subgroups: [usize; 2],
    /// The side of a fragment on matrix units. The FMA loop has none.
    pub mma_size: Option<usize>,
    pub main_loop: MainLoop,
    /// The fewest rows that a short tile is multiplied as. Each halving adds a copy of the loop.
    pub least_m: usize,
    /// In the skinny loop, the chunks of weights that a lane takes with one load.
    pub fetch_chunks: usize,
}

/// How operands reach their fragments. The loops are in `shaders/lib/loops`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum MainLoop {
    /// Both pass through shared memory.
    Smem,
    /// The right operand goes straight from global memory. Short tiles may take steps that are twice as long.
    Direct,
    /// The same loop, with the sides swapped.
    #[serde(rename = "direct")]
    DirectLeft,
    /// Both go straight from global memory, and the sum is one step. The right one stays in registers.
    Stationary,
    /// A few rows times weights whose codes enter the matrix units unscaled. The subgroups down the tile split k.
    Skinny,
}

impl Tiling {
    /// A tiling on matrix units, whose operands pass through shared memory.
    pub fn matrix(mma_size: usize, [block_m, block_n, block_k]: [usize; 3], subgroups: [usize; 2]) -> Self {
        let (mma_size, main_loop) = (Some(mma_size), MainLoop::Smem);
        Self { block_m, block_n, block_k, subgroups, mma_size, main_loop, least_m: block_m, fetch_chunks: 0 }
    }

    /// A tiling of the FMA loop, in which a thread owns `thread_rows` rows by eight columns.
    pub fn fma(tile @ [block_m, block_n, _]: [usize; 3], thread_rows: usize) -> Self {
        let threads = [(block_m / thread_rows).max(1), (block_n / 8).max(1)];
        Self { mma_size: None, ..Self::matrix(0, tile, threads) }
    }

    pub fn with_loop(self, main_loop: MainLoop) -> Self {
        Self { main_loop, ..self }
    }

    /// The same tile, multiplying short tiles with as few as `rows` rows where its subgroups and its loop allow.
    pub fn shrinking_to(mut self, rows: usize) -> Self {
        let smallest = (self.subgroups[0] * self.mma_size.unwrap_or(1)).max(rows).max(8);
        let most_shrinking = match self.main_loop {
            MainLoop::Smem => 4,
            MainLoop::Direct => 8,
            MainLoop::DirectLeft | MainLoop::Stationary | MainLoop::Skinny => 1,
        };
        while self.least_m.is_multiple_of(2 * smallest) && self.least_m > self.block_m / most_shrinking {
            self.least_m /= 2;
        }
        self
    }

    /// The rows of each copy of the loop, ascending.
    pub(super) fn row_counts(self) -> impl Iterator<Item = usize> {
        let doubling = std::iter::successors(Some(self.least_m), |rows| Some(2 * rows));
        doubling.take_while(move |&rows| rows <= self.block_m)
    }
}

/// Tuning files store this text.
impl fmt::Display for Tiling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { block_m, block_n, block_k, subgroups: [down, across], least_m, .. } = *self;
        let unit = if self.mma_size.is_some() { "subgroups" } else { "threads" };
        let main_loop = match self.main_loop {
            MainLoop::Smem => "",
            MainLoop::Direct => " direct",
            MainLoop::DirectLeft => " direct left",
            MainLoop::Stationary => " stationary",
            MainLoop::Skinny => &format!(" skinny, {} weights a load", 8 * self.fetch_chunks),
        };
        write!(f, "{block_m}x{block_n}x{block_k} by {down}x{across} {unit}{main_loop}")?;
        if least_m < block_m { write!(f, " down to {least_m} rows") } else { Ok(()) }
    }
}
