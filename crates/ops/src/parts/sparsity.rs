//! Which blocks of a batch of matrices are stored. A CSR pattern is the case of one head and 1×1 blocks.

use std::cmp::Reverse;
use std::ops::Range;
use std::sync::OnceLock;
use wgsparse_gpu::{Error, Result};

/// The stored blocks of each block row, or of each block column, over all heads.
#[derive(PartialEq)]
pub struct Lines {
    /// Where each line starts in the lists below, and where the last one ends.
    pub starts: Vec<u32>,
    /// Each block's position along its line.
    pub indices: Vec<u32>,
    /// Each block's number in storage; absent for rows, which are listed in that order.
    pub entries: Option<Vec<u32>>,
}

impl Lines {
    pub fn count(&self) -> usize {
        self.starts.len() - 1
    }

    pub fn span(&self, line: usize) -> Range<usize> {
        self.starts[line] as usize..self.starts[line + 1] as usize
    }

    pub fn spans(&self) -> impl Iterator<Item = Range<usize>> {
        (0..self.count()).map(|line| self.span(line))
    }

    pub fn longest(&self) -> usize {
        self.spans().map(|span| span.len()).max().unwrap_or(0)
    }

    /// The lines that are not empty.
    pub fn occupied(&self) -> usize {
        self.spans().filter(|span| !span.is_empty()).count()
    }

    /// The mean length of the lines that are not empty, rounded up.
    pub fn typical(&self) -> usize {
        self.indices.len().div_ceil(self.occupied().max(1))
    }

    /// The lines of each of the heads in turn, each head's longest first.
    pub fn longest_first(&self, heads: usize) -> Vec<usize> {
        let mut order: Vec<usize> = (0..self.count()).collect();
        order.sort_by_key(|&line| (line / (self.count() / heads), Reverse(self.span(line).len())));
        order
    }

    /// The position and the number in storage of each of a line's blocks.
    pub fn blocks(&self, line: usize) -> impl Iterator<Item = (usize, usize)> {
        let entry = |place: usize| self.entries.as_ref().map_or(place, |entries| entries[place] as usize);
        self.span(line).map(move |place| (self.indices[place] as usize, entry(place)))
    }

    /// The line of each block.
    pub fn owners(&self) -> impl Iterator<Item = usize> {
        self.spans().enumerate().flat_map(|(line, span)| span.map(move |_| line))
    }
}

pub struct Sparsity {
    pub block: usize,
    pub heads: usize,
    /// The block rows of one head.
    pub rows: usize,
    pub cols: usize,
    pub by_row: Lines,
    by_col: OnceLock<Lines>,
}

impl PartialEq for Sparsity {
    fn eq(&self, other: &Self) -> bool {
        let sides = |own: &Self| [own.block, own.heads, own.rows, own.cols];
        std::ptr::eq(self, other) || (sides(self) == sides(other) && self.by_row == other.by_row)
    }
}

impl Sparsity {
    /// Takes valid lists of the columns of all `heads · rows` block rows.
    pub fn new(block: usize, [heads, rows, cols]: [usize; 3], starts: Vec<u32>, indices: Vec<u32>) -> Self {
        Self {
            block,
            heads,
            rows,
            cols,
            by_row: Lines { starts, indices, entries: None },
            by_col: OnceLock::new(),
        }
    }

    pub fn stored(&self) -> usize {
        self.by_row.indices.len()
    }

    /// The rows and columns of one matrix, in elements.
    pub fn extent(&self) -> [usize; 2] {
        [self.rows * self.block, self.cols * self.block]
    }

    /// The block rows, or with `transposed` the block columns.
    pub fn lines(&self, transposed: bool) -> &Lines {
        if transposed { self.by_col.get_or_init(|| self.sort_by_column()) } else { &self.by_row }
    }

    /// The matrix, row and column at an offset in the sparse tensor, and its place among that row's elements.
    pub fn locate(&self, offset: usize) -> ([usize; 3], usize) {
        let block = self.block;
        let (number, i, j) = (offset / block / block, offset / block % block, offset % block);
        let (z, entry) = (number / self.stored(), number % self.stored());
        let line = self.by_row.starts.partition_point(|&start| start as usize <= entry) - 1;
        let col = self.by_row.indices[entry] as usize * block + j;
        let place = (entry - self.by_row.span(line).start) * block + j;
        ([z * self.heads + line / self.rows, line % self.rows * block + i, col], place)
    }

    /// The head, block row and block column of each stored block, in the order of storage.
    pub fn positions(&self) -> impl Iterator<Item = [usize; 3]> {
        let lines = self.by_row.owners().zip(&self.by_row.indices);
        lines.map(|(line, &col)| [line / self.rows, line % self.rows, col as usize])
    }

    /// The stored elements of one row of a matrix, or with `transposed` of one column: each one's
    /// position along that line, and its offset in the sparse tensor. Matrices count over batch and heads.
    pub fn elements(
        &self,
        transposed: bool,
        matrix: usize,
        line: usize,
    ) -> impl Iterator<Item = (usize, usize)> {
        let block = self.block;
        let (per_head, across, along) =
            if transposed { (self.cols, 1, block) } else { (self.rows, block, 1) };
        let blocks = self.lines(transposed).blocks(matrix % self.heads * per_head + line / block);
        blocks.flat_map(move |(index, entry)| {
            let first = (matrix / self.heads * self.stored() + entry) * block * block + line % block * across;
            (0..block).map(move |step| (index * block + step, first + step * along))
        })
    }

    fn sort_by_column(&self) -> Lines {
        let mut starts = vec![0; self.heads * self.cols + 1];
        self.positions().for_each(|[head, _, col]| starts[head * self.cols + col + 1] += 1);
        (1..starts.len()).for_each(|line| starts[line] += starts[line - 1]);
        let mut next = starts.clone();
        let (mut indices, mut entries) = (vec![0; self.stored()], vec![0; self.stored()]);
        for (entry, [head, row, col]) in self.positions().enumerate() {
            let place = &mut next[head * self.cols + col];
            (indices[*place as usize], entries[*place as usize]) = (row as u32, entry as u32);
            *place += 1;
        }
        Lines { starts, indices, entries: Some(entries) }
    }
}

/// Fails unless the offsets of a compressed matrix, of which there are some, start at zero and never fall.
pub fn check_rising(starts: &[i32]) -> Result<(), String> {
    if starts[0] != 0 {
        return Err(format!("entry 0 is {}, but must be 0", starts[0]));
    }
    match starts.windows(2).position(|ends| ends[1] < ends[0]) {
        Some(line) => Err(format!("entry {} falls from {} to {}", line + 1, starts[line], starts[line + 1])),
        None => Ok(()),
    }
}

/// The product of `factors`, which shaders must be able to count in 31 bits.
pub(crate) fn checked_count(what: &str, factors: &[usize]) -> Result<usize> {
    let bound = factors.iter().try_fold(1usize, |product, &factor| product.checked_mul(factor.max(1)));
    match bound {
        Some(bound) if bound <= i32::MAX as usize => Ok(factors.iter().product()),
        _ => Err(Error::invalid(format!("there are too many {what}; the limit is {}", i32::MAX))),
    }
}
