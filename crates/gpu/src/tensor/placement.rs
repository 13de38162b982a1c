//! Where a tensor's rows lie: their pitch, and their split over bindings.

use crate::host::shape::{beyond_address_space, byte_count, rows_and_cols};
use crate::{Capabilities, DType, Error, Limit, Result};

#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Placement {
    pub rows: usize,
    /// A row's bytes, rounded up to whole 16-byte chunks.
    pub row_bytes: usize,
    pub pitch: usize,
    /// Rows in every piece but the last.
    pub piece_rows: usize,
}

impl Placement {
    /// Splits between the outermost slices that fit a binding: experts, blocks, or at last rows.
    pub fn new(
        capabilities: &Capabilities,
        dtype: DType,
        shape: &[usize],
        pitch: Option<usize>,
    ) -> Result<Self> {
        byte_count(dtype, shape)?;
        let (rows, cols) = rows_and_cols(shape);
        let row_bytes = (cols * dtype.size()).next_multiple_of(16);
        let pitch = pitch.unwrap_or(row_bytes);
        let limit = capabilities.binding_bytes;
        if rows > i32::MAX as usize || (rows > 0 && pitch > limit) {
            let message = format!(
                "a {dtype} tensor of shape {shape:?} passes the limits of 2^31 rows and {limit} bytes a row"
            );
            return Err(if pitch > limit {
                Limit::BindingBytes.exceeded(pitch, limit, message)
            } else {
                Error::unsupported(message)
            });
        }
        if rows.checked_mul(pitch).is_none() {
            return Err(beyond_address_space(dtype, shape));
        }
        let mut piece_rows = rows.max(1);
        if rows * pitch > limit {
            let mut slices = (1..shape.len()).map(|first| rows_and_cols(&shape[first..]).0);
            let slice_rows = slices.find(|slice_rows| slice_rows * pitch <= limit).unwrap_or(1);
            let most = limit / (slice_rows * pitch);
            // Aligned pieces can also be bound as ranges of one buffer.
            let aligned =
                |count: &usize| (count * slice_rows * pitch).is_multiple_of(capabilities.offset_alignment);
            piece_rows = (1..=most).rev().find(aligned).unwrap_or(most) * slice_rows;
        }
        Ok(Self { rows, row_bytes, pitch, piece_rows })
    }

    pub fn pieces(&self) -> usize {
        self.rows.div_ceil(self.piece_rows).max(1)
    }

    /// The bytes of one piece, without the gap after its last row.
    pub fn piece_bytes(&self, piece: usize) -> usize {
        let rows = self.piece_rows.min(self.rows - piece * self.piece_rows);
        rows.checked_sub(1).map_or(0, |before| before * self.pitch + self.row_bytes)
    }

    pub fn bytes(&self) -> usize {
        self.rows * self.pitch
    }
}
