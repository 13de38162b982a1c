//! An operator's true output, evaluated only where it is wanted.

use rayon::prelude::*;
use std::ops::Range;
use std::sync::{Arc, OnceLock};
use wgsparse_gpu::host::memory::zeroed_bytes;
use wgsparse_gpu::host::random;
use wgsparse_gpu::host::shape::{Shaped, byte_count, rows_and_cols};
use wgsparse_gpu::{Context, DType, HostTensor, Result, Tensor};

use super::{Bound, Exact, Failure, ReadFailure, Verdict, compare};

/// An output is checked whole when that takes at most this many multiply-adds.
const WHOLE_CHECK_WORK: usize = 1 << 28;
/// What checking an element costs beyond its own sum, in multiply-adds.
const ELEMENT_WORK: usize = 64;
/// Rows that one task evaluates; they share the other operand's lines.
const TASK_ROWS: usize = 64;
/// No tile has fewer rows than this.
const ROW_TILE: usize = 16;
const COL_TILE: usize = 128;
/// Rows, and columns, that are sampled besides the edges.
const SCATTERED: u32 = 32;

type Block = dyn Fn(&[usize], &[usize]) -> Vec<Exact> + Send + Sync;

/// An output's true values, and the bounds that a result must keep.
///
/// Clones share the sample, so the variants of a case pay for it once.
#[derive(Clone)]
pub struct Expected {
    name: &'static str,
    dtype: DType,
    shape: Vec<usize>,
    bound: Bound,
    block: Arc<Block>,
    rows: Vec<usize>,
    cols: Vec<usize>,
    sample: Arc<OnceLock<Vec<Exact>>>,
    reads: ReadFailure,
}

/// The first and last index of each tile of `range`.
pub fn tile_edges(range: Range<usize>, tile: usize) -> impl Iterator<Item = usize> {
    let end = range.end;
    range.step_by(tile).flat_map(move |first| [first, (first + tile).min(end) - 1])
}

impl Expected {
    /// `block` gives the elements at some ascending rows and columns, row by row, of the output seen as
    /// a matrix. `terms`, the multiply-adds for one element, decides whether a check is whole or sampled.
    pub fn new(
        name: &'static str,
        dtype: DType,
        shape: &[usize],
        bound: Bound,
        terms: usize,
        block: impl Fn(&[usize], &[usize]) -> Vec<Exact> + Send + Sync + 'static,
    ) -> Self {
        let (rows, cols) = if shape.contains(&0) { (0, 0) } else { rows_and_cols(shape) };
        let whole = (rows * cols).saturating_mul(terms.saturating_add(ELEMENT_WORK)) <= WHOLE_CHECK_WORK;
        let pick = |count: usize, tile: usize| match whole {
            true => (0..count).collect(),
            false => with_scattered(tile_edges(0..count, tile), count),
        };
        let (rows, cols) = (pick(rows, ROW_TILE), pick(cols, COL_TILE));
        Self {
            name,
            dtype,
            shape: shape.to_vec(),
            bound,
            block: Arc::new(block),
            rows,
            cols,
            sample: Arc::default(),
            reads: ReadFailure::default(),
        }
    }

    fn is_whole(&self) -> bool {
        self.shape.contains(&0) || (self.rows.len(), self.cols.len()) == rows_and_cols(&self.shape)
    }

    /// Replaces the rows of a sampled check, where groups or the cost of a row call for others.
    pub fn sampling_rows(mut self, rows: impl IntoIterator<Item = usize>) -> Self {
        if !self.is_whole() {
            self.rows = with_scattered(rows, rows_and_cols(&self.shape).0);
        }
        self
    }

    /// The same without scattered rows, where one of those could cost as much as all of `rows`.
    pub(super) fn sampling_only_rows(mut self, rows: impl IntoIterator<Item = usize>) -> Self {
        if !self.is_whole() {
            self.rows = ascending(rows);
        }
        self
    }

    /// Replaces the columns of a sampled check.
    pub fn sampling_cols(mut self, cols: impl IntoIterator<Item = usize>) -> Self {
        if !self.is_whole() {
            self.cols = with_scattered(cols, rows_and_cols(&self.shape).1);
        }
        self
    }

    /// For a `block` that reads weights from files.
    pub(super) fn reading(self, reads: &ReadFailure) -> Self {
        Self { reads: reads.clone(), ..self }
    }

    /// The output's name in the operator.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// The output's type.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The output's dimensions.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The whole output, rounded to its type, on all cores.
    pub fn evaluate(&self) -> Result<HostTensor> {
        let mut bytes = zeroed_bytes(byte_count(self.dtype, &self.shape)?)?;
        let cols: Vec<usize> = (0..rows_and_cols(&self.shape).1.min(bytes.len())).collect();
        let row_bytes = cols.len().max(1) * self.dtype.size();
        bytes.par_chunks_mut(TASK_ROWS * row_bytes).enumerate().for_each(|(task, encoded)| {
            let rows: Vec<usize> = (task * TASK_ROWS..).take(encoded.len() / row_bytes).collect();
            let values: Vec<f64> = (self.block)(&rows, &cols).iter().map(|exact| exact.value).collect();
            self.dtype.encode(&values, encoded);
        });
        self.reads.check()?;
        HostTensor::from_bytes(self.dtype, &self.shape, bytes)
    }

    /// Checks a tensor on the GPU.
    pub async fn verify_on(&self, context: &Context, result: &Tensor) -> Verdict {
        result.require(self.name, self.dtype, &self.shape)?;
        let fetched = context.download_rows(result, &self.rows).await;
        self.verify(result, |_| fetched)
    }

    /// Checks a result. `fetch` gives the rows that are asked for, as a matrix.
    pub fn verify(
        &self,
        result: &impl Shaped,
        fetch: impl FnOnce(&[usize]) -> Result<HostTensor>,
    ) -> Verdict {
        result.require(self.name, self.dtype, &self.shape)?;
        let exact = self.sample.get_or_init(|| {
            self.rows.par_chunks(TASK_ROWS).flat_map_iter(|rows| (self.block)(rows, &self.cols)).collect()
        });
        self.reads.check()?;
        let fetched = fetch(&self.rows)?;
        let sample_row = |index: usize| {
            let values = fetched.row(index);
            // The columns between the samples must at least have been written.
            for col in (0..values.len()).filter(|&col| values[col].is_nan()) {
                let row = self.rows[index];
                if !(self.block)(&[row], &[col])[0].value.is_nan() {
                    return Err(format!(
                        "`{}` at row {row}, column {col} is NaN or was never written",
                        self.name
                    ));
                }
            }
            Ok(self.cols.iter().map(|&col| values[col]).collect::<Vec<_>>())
        };
        let rows: Vec<_> = (0..self.rows.len()).into_par_iter().map(sample_row).collect();
        let results = rows.into_iter().collect::<Result<Vec<_>, _>>().map_err(Failure::Wrong)?.concat();
        let position =
            |index: usize| (self.rows[index / self.cols.len()], self.cols[index % self.cols.len()]);
        compare(self.name, self.dtype, self.bound, &results, exact, self.cols.len(), position)
    }
}

/// `indices` and a few scattered others below `count`, ascending.
fn with_scattered(indices: impl IntoIterator<Item = usize>, count: usize) -> Vec<usize> {
    let scattered = (0..SCATTERED).map(|draw| random::bits(count as u32, draw, 0) as usize % count);
    ascending(indices.into_iter().chain(scattered))
}

fn ascending(indices: impl IntoIterator<Item = usize>) -> Vec<usize> {
    let mut all: Vec<usize> = indices.into_iter().collect();
    all.sort_unstable();
    all.dedup();
    all
}
