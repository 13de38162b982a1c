//! The entries that a CSR matrix stores.

use serde::{Deserialize, Serialize};
use std::cmp::Reverse;
use std::sync::{Arc, OnceLock};
use wgsparse_gpu::{Error, Planner, Result, Scratch, Tables};

use super::blocks::find_layout;
use crate::blocksparse::Layout;
use crate::parts::sparsity::{Lines, Sparsity, check_rising, checked_count};

/// The neighbouring entries that one team of the SDDMM computes.
pub(super) const TILE_ENTRIES: usize = 8;

/// A validated CSR pattern.
///
/// Look-up tables are built and uploaded when an operator first needs them. Clones share them.
#[derive(Clone, Serialize, Deserialize)]
#[serde(try_from = "Lists", into = "Lists")]
pub struct Pattern {
    #[doc(hidden)]
    pub sparsity: Arc<Sparsity>,
    pub(super) tables: Arc<Tables>,
    layout: Arc<OnceLock<Option<Layout>>>,
}

/// Lines cut into segments of bounded length, so that a long one spreads over the device.
///
/// Both tables hold (start, count, destination, unused). A line of one segment is that segment's
/// destination. The segments of a longer line go to slots, numbered on from the lines, and an entry of
/// `long_lines` sums those into the line.
pub(super) struct Segments {
    pub table: Scratch,
    pub count: usize,
    pub long_lines: Scratch,
    pub long_line_count: usize,
    pub slots: usize,
    /// The most segments in one line.
    pub most_segments: usize,
}

impl Pattern {
    /// Takes `indptr` and `indices` as SciPy has them, for a matrix of `cols` columns.
    ///
    /// A row's columns may come in any order, and may repeat.
    pub fn new(cols: usize, indptr: &[i32], indices: &[i32]) -> Result<Self> {
        checked_count("columns in the pattern", &[cols])?;
        checked_count("rows in the pattern", &[indptr.len()])?;
        let refuse = |problem: String| Err(Error::tensor("indptr", problem));
        let Some(&last) = indptr.last() else {
            return refuse("is empty; it needs one entry more than there are rows".into());
        };
        let rows = indptr.len() - 1;
        check_rising(indptr).map_err(|problem| Error::tensor("indptr", problem))?;
        if last as usize != indices.len() {
            return refuse(format!("entry {rows} is {last}, but `indices` has {} entries", indices.len()));
        }
        if let Some(entry) = indices.iter().position(|&col| !(0..cols as i32).contains(&col)) {
            let problem = format!("entry {entry} is {}, outside the columns 0..{cols}", indices[entry]);
            return Err(Error::tensor("indices", problem));
        }
        let [starts, indices] = [indptr, indices].map(|list| bytemuck::cast_slice(list).to_vec());
        Ok(Self {
            sparsity: Arc::new(Sparsity::new(1, [1, rows, cols], starts, indices)),
            tables: Arc::default(),
            layout: Arc::default(),
        })
    }

    /// The rows and columns, M and N.
    pub fn shape(&self) -> [usize; 2] {
        self.sparsity.extent()
    }

    /// How many entries are stored.
    pub fn nnz(&self) -> usize {
        self.sparsity.stored()
    }

    /// Its blocks, if it is made of whole ones.
    pub(super) fn layout(&self) -> Option<&Layout> {
        self.layout.get_or_init(|| find_layout(&self.sparsity)).as_ref()
    }

    /// Each entry's row.
    #[doc(hidden)]
    pub fn rows_table(&self, planner: &mut Planner) -> Result<Scratch> {
        let rows = || self.sparsity.by_row.owners().map(|row| row as u32).collect();
        planner.table(&self.tables, "rows of the entries", || in_whole_tiles(rows()))
    }

    /// The tiles, by blocks of `block_rows` rows and within each by their first column.
    pub(super) fn order_table(&self, planner: &mut Planner, block_rows: usize) -> Result<Scratch> {
        let rows = &self.sparsity.by_row;
        planner.table(&self.tables, &format!("tiles in blocks of {block_rows} rows"), || {
            let firsts = rows.owners().zip(&rows.indices).step_by(TILE_ENTRIES);
            let mut tiles: Vec<_> =
                firsts.zip(0..).map(|((row, &col), tile)| (row / block_rows, col, tile)).collect();
            tiles.sort_unstable();
            tiles.into_iter().map(|(.., tile)| tile).collect()
        })
    }

    /// Each entry's position along its row, or with `transposed` along its column, in that order.
    pub(super) fn indices_table(&self, planner: &mut Planner, transposed: bool) -> Result<Scratch> {
        let name = if transposed { "indices by column" } else { "indices" };
        planner.table(&self.tables, name, || in_whole_tiles(self.sparsity.lines(transposed).indices.clone()))
    }

    /// Each entry's place in `values`, in the order of columns.
    pub(super) fn entries_table(&self, planner: &mut Planner) -> Result<Scratch> {
        planner.table(&self.tables, "entries by column", || {
            self.sparsity.lines(true).entries.clone().unwrap_or_default()
        })
    }

    pub(super) fn segments(
        &self,
        planner: &mut Planner,
        transposed: bool,
        length: usize,
    ) -> Result<Segments> {
        let lines = self.sparsity.lines(transposed);
        let (segments, long_lines) = cut(lines, length);
        let name = format!("{} in segments of {length}", if transposed { "columns" } else { "rows" });
        let words = |list: &[[usize; 4]]| list.iter().flatten().map(|&word| word as u32).collect();
        Ok(Segments {
            table: planner.table(&self.tables, &name, || words(&segments))?,
            count: segments.len(),
            long_lines: planner.table(&self.tables, &format!("long {name}"), || words(&long_lines))?,
            long_line_count: long_lines.len(),
            slots: long_lines.iter().map(|line| line[1]).sum(),
            most_segments: lines.longest().div_ceil(length),
        })
    }
}

/// Repeats the last entry, so that a thread can load a whole tile of valid indices.
fn in_whole_tiles(mut words: Vec<u32>) -> Vec<u32> {
    words.resize(words.len().next_multiple_of(TILE_ENTRIES), words.last().copied().unwrap_or(0));
    words
}

/// The segments and the long lines of [`Segments`].
fn cut(lines: &Lines, length: usize) -> (Vec<[usize; 4]>, Vec<[usize; 4]>) {
    let (mut segments, mut long_lines) = (Vec::new(), Vec::new());
    let mut slot = lines.count();
    for (line, span) in lines.spans().enumerate() {
        if span.len() <= length {
            segments.push([span.start, span.len(), line, 0]);
            continue;
        }
        long_lines.push([slot, span.len().div_ceil(length), line, 0]);
        for start in span.clone().step_by(length) {
            segments.push([start, length.min(span.end - start), slot, 0]);
            slot += 1;
        }
    }
    // Long segments start first, and neighbouring threads get about the same work.
    segments.sort_by_key(|segment| Reverse(segment[1]));
    (segments, long_lines)
}

impl std::fmt::Debug for Pattern {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Pattern({} of {:?})", self.nnz(), self.shape())
    }
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.sparsity == other.sparsity
    }
}

/// A pattern as it is serialized: the arguments of [`Pattern::new`].
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Lists {
    cols: usize,
    indptr: Vec<i32>,
    indices: Vec<i32>,
}

impl From<Pattern> for Lists {
    fn from(pattern: Pattern) -> Self {
        let Lines { starts, indices, .. } = &pattern.sparsity.by_row;
        let [indptr, indices] = [starts, indices].map(|list| bytemuck::cast_slice(list).to_vec());
        Self { cols: pattern.shape()[1], indptr, indices }
    }
}

impl TryFrom<Lists> for Pattern {
    type Error = Error;

    fn try_from(Lists { cols, indptr, indices }: Lists) -> Result<Self> {
        Self::new(cols, &indptr, &indices)
    }
}
