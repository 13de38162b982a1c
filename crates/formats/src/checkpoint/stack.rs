//! A parameter's rows, expert after expert, out of one tensor or one for each expert.

use wgsparse_gpu::{HostWeights, Result};

use super::matrices::{Matrices, Pick};
use super::naming::Part;

pub(super) struct Stack {
    /// Never empty, and all alike.
    tensors: Vec<Matrices>,
    part: Part,
}

impl Stack {
    pub fn one(tensor: Matrices, part: Part) -> Self {
        Self { tensors: vec![tensor], part }
    }

    pub fn of_experts(tensors: Vec<Matrices>) -> Result<Self> {
        let first = &tensors[0];
        if let Some(other) = tensors.iter().find(|other| other.format != first.format) {
            return Err(other.tensor.fault(format!(
                "its type is {}, but that of `{}` is {}; a matrix has one type for all experts",
                other.tensor.entry.kind, first.tensor.name, first.tensor.entry.kind
            )));
        }
        Ok(Self { tensors, part: Part::Whole })
    }

    pub fn weights(self, shape: &[usize]) -> Result<HostWeights> {
        let (format, dtype) = self.tensors[0].format;
        HostWeights::unread(format, dtype, shape, move |rows, bytes| self.read(rows.start, bytes))
    }

    /// Fills `bytes` with whole rows, from `row` on.
    pub fn read(&self, mut row: usize, mut bytes: &mut [u8]) -> Result<()> {
        /// Bounds the buffers of a read, however much is asked for.
        const MOST_BYTES: usize = 16 << 20;
        let (stored, pitch) = (self.tensors[0].rows, self.tensors[0].row_bytes());
        let (height, offset, step) = match self.part {
            Part::Whole => (stored, 0, 1),
            Part::FirstHalf => (stored / 2, 0, 1),
            Part::SecondHalf => (stored / 2, stored / 2, 1),
            Part::Even => (stored / 2, 0, 2),
            Part::Odd => (stored / 2, 1, 2),
        };
        while !bytes.is_empty() {
            let (expert, within) = (row / height, row % height);
            let count = (height - within).min(bytes.len().min(MOST_BYTES).div_ceil(pitch));
            let (tensor, matrix) = if self.tensors.len() == 1 { (0, expert) } else { (expert, 0) };
            let (piece, rest) = bytes.split_at_mut(count * pitch);
            self.tensors[tensor].read(Pick { matrix, first: offset + within * step, step, count }, piece)?;
            (row, bytes) = (row + count, rest);
        }
        Ok(())
    }
}
