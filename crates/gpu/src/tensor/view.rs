//! Views: tensors that are some of another's rows, and where those rows lie.

use std::ops::Range;
use std::sync::Arc;

use crate::host::shape::{byte_count, rows_and_cols};
use crate::{Error, Placement, Result, Tensor};

impl Tensor {
    /// Some of the rows, as a matrix that shares their memory. All dimensions but the last count as rows.
    ///
    /// A view serves wherever a tensor does, and keeps the whole tensor alive. The outputs of a call may be
    /// disjoint views of one tensor, but an input and an output may not: they would share a buffer.
    /// A browser also refuses two views of one tensor that one kernel writes.
    pub fn view_rows(&self, rows: Range<usize>) -> Result<Tensor> {
        if rows.start > rows.end || rows.end > self.rows() {
            return Err(Error::invalid(format!(
                "the rows {rows:?} are not among the {} rows of a tensor of shape {:?}",
                self.rows(),
                self.shape
            )));
        }
        Ok(self.row_range(rows))
    }

    /// The same rows under other leading dimensions, for an operator that takes no matrix.
    ///
    /// Rows that span bindings must be cut between slices of the new shape, as a new tensor's would be.
    pub fn view_as(&self, shape: &[usize]) -> Result<Tensor> {
        let refuse = |reason: &str| {
            Err(Error::invalid(format!("cannot view the shape {:?} as {shape:?}: {reason}", self.shape)))
        };
        byte_count(self.dtype(), shape)?;
        if rows_and_cols(shape) != (self.rows(), self.cols()) {
            return refuse("the last dimension and the number of rows must stay");
        }
        // A kernel may pick one binding for a whole slice, such as an expert's matrix.
        let mut slices = (1..shape.len()).map(|first| rows_and_cols(&shape[first..]).0);
        let slice_rows = slices.find(|&rows| rows <= self.piece_rows()).unwrap_or(1);
        let is_whole = |rows: usize| rows.is_multiple_of(slice_rows);
        if self.pieces.len() > 1 && !(is_whole(self.first_row) && is_whole(self.piece_rows())) {
            return refuse(&format!("a binding ends inside a slice of {slice_rows} rows"));
        }
        Ok(self.reshaped(shape))
    }

    /// The rows of the first of [`bindings`](Self::bindings) that come before this tensor's. Only a view has any.
    pub fn first_row(&self) -> usize {
        self.first_row
    }

    /// The rows that each of [`bindings`](Self::bindings) holds, those before a view included. The last may hold fewer.
    pub fn rows_per_binding(&self) -> usize {
        self.piece_rows()
    }

    /// Some of the rows, as a matrix that binds only the pieces they lie in.
    pub fn row_range(&self, rows: Range<usize>) -> Tensor {
        let piece_rows = self.placement.piece_rows;
        let start = self.first_row + rows.start;
        let first_piece = (start / piece_rows).min(self.pieces.len() - 1);
        let last_piece = (start + rows.len()).div_ceil(piece_rows).max(first_piece + 1);
        Tensor {
            dtype: self.dtype,
            shape: vec![rows.len(), self.cols()],
            placement: Placement { rows: rows.len(), ..self.placement },
            first_row: start - first_piece * piece_rows,
            pieces: self.pieces[first_piece..last_piece].to_vec(),
            allocation: Arc::clone(&self.allocation),
        }
    }

    /// The same rows under other leading dimensions.
    pub fn reshaped(&self, shape: &[usize]) -> Tensor {
        assert_eq!(rows_and_cols(shape), (self.rows(), self.cols()), "a reshape keeps rows and columns");
        Tensor { shape: shape.to_vec(), ..self.clone() }
    }

    pub(crate) fn shares_buffer(&self, other: &Tensor) -> bool {
        self.pieces.iter().any(|a| other.pieces.iter().any(|b| a.buffer == b.buffer))
    }

    /// Whether the rows of the two meet. Their bindings may, when the rows do not.
    pub(crate) fn overlaps(&self, other: &Tensor) -> bool {
        self.extents().any(|(buffer, a)| {
            other.extents().any(|(same, b)| buffer == same && a.start.max(b.start) < a.end.min(b.end))
        })
    }

    /// In each piece, the bytes from the start of the tensor's first row to the end of its last.
    fn extents(&self) -> impl Iterator<Item = (&wgpu::Buffer, Range<u64>)> {
        let Placement { rows, row_bytes, piece_rows, .. } = self.placement;
        (0..self.pieces.len()).filter_map(move |piece| {
            let start = (piece * piece_rows).saturating_sub(self.first_row);
            let end = ((piece + 1) * piece_rows - self.first_row).min(rows);
            (start < end).then(|| {
                let ((buffer, first), (_, last)) = (self.locate(start), self.locate(end - 1));
                (buffer, first..last + row_bytes as u64)
            })
        })
    }
}
