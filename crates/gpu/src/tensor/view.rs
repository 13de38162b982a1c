//! Views: tensors that are some of another's rows, and where those rows lie.

use std::ops::Range;
use std::sync::Arc;

use crate::host::shape::{byte_count, rows_and_cols, with_cols};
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

    /// Some of the last dimension, sharing its memory, with the limits of [`view_rows`](Self::view_rows).
    ///
    /// Both ends must lie on a 16-byte boundary, or at the row's end. Two outputs of one call may not be columns of the
    /// same rows.
    pub fn view_cols(&self, cols: Range<usize>) -> Result<Tensor> {
        let (per_chunk, size) = (self.dtype.per_chunk(), self.dtype.size());
        let is_aligned = cols.start.is_multiple_of(per_chunk)
            && (cols.end.is_multiple_of(per_chunk) || cols.end == self.cols());
        if cols.is_empty() || cols.end > self.cols() || !is_aligned {
            return Err(Error::invalid(format!(
                "the columns {cols:?} are not a run of whole groups of {per_chunk} in a tensor of shape {:?}",
                self.shape
            )));
        }
        Ok(Tensor {
            shape: with_cols(&self.shape, cols.len()),
            placement: Placement { row_bytes: (cols.len() * size).next_multiple_of(16), ..self.placement },
            first_byte: self.first_byte + cols.start * size,
            ..self.clone()
        })
    }

    /// The same elements under another shape, without a copy. It is an error if any would have to move.
    ///
    /// The leading dimensions may always change. The last may change too where no row, old or new, is padded: its
    /// bytes must be a multiple of 16, as when `[T, H·d]` becomes `[T, H, d]`.
    ///
    /// Rows that span bindings must be cut between slices of the new shape, as a new tensor's would be.
    pub fn view_as(&self, shape: &[usize]) -> Result<Tensor> {
        let refuse = |reason: &str| {
            Error::invalid(format!("cannot view the shape {:?} as {shape:?}: {reason}", self.shape))
        };
        if byte_count(self.dtype, shape)? != byte_count(self.dtype, &self.shape)? {
            return Err(refuse("the number of elements must stay"));
        }
        let view = match rows_and_cols(shape) {
            same if same == (self.rows(), self.cols()) => self.reshaped(shape),
            (rows, _) if rows > i32::MAX as usize => return Err(refuse("it would have 2^31 rows or more")),
            _ => self.with_other_rows(shape).map_err(refuse)?,
        };
        // A kernel may pick one binding for a whole slice, such as an expert's matrix.
        let mut slices = (1..shape.len()).map(|first| rows_and_cols(&shape[first..]).0);
        let slice_rows = slices.find(|&rows| rows <= view.piece_rows()).unwrap_or(1);
        let is_whole = |rows: usize| rows.is_multiple_of(slice_rows);
        if view.pieces.len() > 1 && !(is_whole(view.first_row) && is_whole(view.piece_rows())) {
            return Err(refuse(&format!("a binding ends inside a slice of {slice_rows} rows")));
        }
        Ok(view)
    }

    /// The same bytes, cut into rows of another length.
    fn with_other_rows(&self, shape: &[usize]) -> Result<Tensor, &'static str> {
        let (rows, cols) = rows_and_cols(shape);
        let row_bytes = cols * self.dtype.size();
        let mut view = Tensor { shape: shape.to_vec(), ..self.clone() };
        if shape.contains(&0) {
            let pitch = row_bytes.next_multiple_of(16);
            view.placement = Placement { rows, row_bytes: pitch, pitch, piece_rows: rows.max(1) };
            (view.first_row, view.first_byte) = (0, 0);
            view.pieces.truncate(1);
            return Ok(view);
        }
        if self.rows() > 1 && self.row_pitch() != self.cols() * self.dtype.size() {
            return Err("its rows have gaps between them, so the last dimension must stay");
        }
        if !row_bytes.is_multiple_of(16) {
            return Err("each new row would have to start on a 16-byte boundary");
        }
        let start = self.first_byte + self.first_row * self.row_pitch();
        (view.first_row, view.first_byte) = (start / row_bytes, start % row_bytes);
        let piece_bytes = self.piece_rows() * self.row_pitch();
        let piece_rows = match self.pieces.len() {
            1 => view.first_row + rows,
            _ if view.first_byte == 0 && piece_bytes.is_multiple_of(row_bytes) => piece_bytes / row_bytes,
            _ => return Err("a binding ends inside a new row"),
        };
        view.placement = Placement { rows, row_bytes, pitch: row_bytes, piece_rows };
        Ok(view)
    }

    /// The bytes of the first of [`bindings`](Self::bindings) that come before its row 0. They are zero, unless
    /// this is a view of columns, or a view of some rows that was then given another last dimension.
    pub fn first_byte(&self) -> usize {
        self.first_byte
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
    #[doc(hidden)]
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
            first_byte: self.first_byte,
            pieces: self.pieces[first_piece..last_piece].to_vec(),
            allocation: Arc::clone(&self.allocation),
            weight_exponent: self.weight_exponent,
        }
    }

    /// The same rows under other leading dimensions.
    #[doc(hidden)]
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
