//! Weights on the host, which are read only when and where they are needed.

use rayon::prelude::*;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use super::packing::PANEL_ROWS;
use super::{WeightFormat, blocks};
use crate::host::memory::zeroed_bytes;
use crate::host::shape::{Shaped, byte_count, rows_and_cols};
use crate::{DType, Error, HostTensor, Result, Tensor};

/// Fills its second argument with the rows that the first names, each [`WeightFormat::row_bytes`] long.
type ReadRows = dyn Fn(Range<usize>, &mut [u8]) -> Result<()> + Send + Sync;

#[derive(Clone)]
enum Contents {
    Tensor(HostTensor),
    /// With the type of the elements, if they are plain.
    Unread(DType, Arc<ReadRows>),
}

/// Plain or quantized weights on the host. Those of a checkpoint stay in its files. Clones share their contents.
#[derive(Clone)]
pub struct HostWeights {
    format: WeightFormat,
    shape: Vec<usize>,
    contents: Contents,
}

impl From<HostTensor> for HostWeights {
    fn from(tensor: HostTensor) -> Self {
        Self {
            format: WeightFormat::Plain,
            shape: tensor.shape().to_vec(),
            contents: Contents::Tensor(tensor),
        }
    }
}

impl HostWeights {
    /// Takes the blocks of a quantized tensor as GGUF stores them, row after row.
    ///
    /// GGUF has no FP8. Here its block is 128 codes, padded with zeros at a row's end, and an f32 scale.
    pub fn from_blocks(format: WeightFormat, shape: &[usize], bytes: Vec<u8>) -> Result<Self> {
        if !format.is_quantized() {
            return Err(Error::invalid("plain weights have no blocks; convert a `HostTensor` instead"));
        }
        let (given, row_bytes) = (bytes.len(), format.row_bytes(DType::F32, Self::check(format, shape)?));
        let weights = Self::unread(format, DType::F32, shape, move |rows, read| {
            read.copy_from_slice(&bytes[rows.start * row_bytes..rows.end * row_bytes]);
            Ok(())
        })?;
        match weights.rows() * row_bytes {
            needed if needed == given => Ok(weights),
            needed => Err(Error::invalid(format!(
                "{format} weights of shape {shape:?} take {needed} bytes, but {given} were given"
            ))),
        }
    }

    /// Weights that `read` gives on demand, from any thread. `plain` is the type of plain elements.
    #[doc(hidden)]
    pub fn unread(
        format: WeightFormat,
        plain: DType,
        shape: &[usize],
        read: impl Fn(Range<usize>, &mut [u8]) -> Result<()> + Send + Sync + 'static,
    ) -> Result<Self> {
        Self::check(format, shape)?;
        Ok(Self { format, shape: shape.to_vec(), contents: Contents::Unread(plain, Arc::new(read)) })
    }

    /// The rows of several matrices, one after another, as when q, k and v become one product. Nothing is read yet.
    ///
    /// All must have the same columns and format, and if they are plain the same type.
    pub fn concat(matrices: &[Self]) -> Result<Self> {
        let kind = |matrix: &Self| (matrix.format, matrix.dtype(), matrix.cols());
        let Some(first) =
            matrices.first().filter(|first| matrices.iter().all(|other| kind(other) == kind(first)))
        else {
            return Err(Error::invalid(format!("cannot join the rows of {matrices:?}: they must be alike")));
        };
        let (parts, row_bytes) = (matrices.to_vec(), first.row_bytes());
        let shape = [parts.iter().map(Self::rows).fold(0, usize::saturating_add), first.cols()];
        Self::unread(first.format, first.dtype(), &shape, move |rows, mut bytes| {
            let mut start = 0;
            for part in &parts {
                let [from, to] = [rows.start, rows.end].map(|row| row.saturating_sub(start).min(part.rows()));
                let (own, rest) = bytes.split_at_mut((to - from) * row_bytes);
                part.read_into(from..to, own)?;
                (start, bytes) = (start + part.rows(), rest);
            }
            Ok(())
        })
    }

    /// The same rows under other leading dimensions.
    pub fn view_as(&self, shape: &[usize]) -> Result<Self> {
        Self::check(self.format, shape)?;
        if rows_and_cols(shape) != rows_and_cols(&self.shape) {
            return Err(Error::invalid(format!("cannot view {self:?} as {shape:?}: the rows must stay")));
        }
        Ok(self.tensor().map_or_else(
            || Self { shape: shape.to_vec(), ..self.clone() },
            |tensor| tensor.reshaped(shape).into(),
        ))
    }

    /// The GPU memory that [`Context::upload_weights`](crate::Context::upload_weights) takes for them.
    pub fn gpu_bytes(&self, dtype: DType) -> u64 {
        let (dtype, shape) = self.format.storage(dtype, &self.shape);
        let (rows, cols) = rows_and_cols(&shape);
        rows as u64 * Tensor::least_row_pitch(dtype, cols) as u64
    }

    /// Gives the columns.
    fn check(format: WeightFormat, shape: &[usize]) -> Result<usize> {
        byte_count(DType::F32, shape)?;
        let cols = rows_and_cols(shape).1;
        format.check_cols("weights", cols).map(|()| cols)
    }

    /// The format.
    pub fn format(&self) -> WeightFormat {
        self.format
    }

    /// The dimensions, in weights.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// Every weight, rounded to `dtype`.
    pub fn decode(&self, dtype: DType) -> Result<HostTensor> {
        dtype.require_float()?;
        if let Some(tensor) = self.tensor() {
            return tensor.convert(dtype);
        }
        let mut bytes = zeroed_bytes(byte_count(dtype, &self.shape)?)?;
        self.encode_rows(0..self.rows(), dtype, &mut bytes)?;
        HostTensor::from_bytes(dtype, &self.shape, bytes)
    }

    /// The product of all dimensions but the last.
    pub fn rows(&self) -> usize {
        rows_and_cols(&self.shape).0
    }

    /// The last dimension.
    pub fn cols(&self) -> usize {
        rows_and_cols(&self.shape).1
    }

    /// The tensor that plain weights were made from.
    #[doc(hidden)]
    pub fn tensor(&self) -> Option<&HostTensor> {
        match &self.contents {
            Contents::Tensor(tensor) => Some(tensor),
            Contents::Unread(..) => None,
        }
    }

    /// The type of plain elements, and f32 for others.
    pub fn dtype(&self) -> DType {
        match &self.contents {
            Contents::Tensor(tensor) => tensor.dtype(),
            Contents::Unread(dtype, _) => *dtype,
        }
    }

    #[doc(hidden)]
    pub fn row_bytes(&self) -> usize {
        self.format.row_bytes(self.dtype(), self.cols())
    }

    /// Some rows, as elements or blocks.
    #[doc(hidden)]
    pub fn read(&self, rows: Range<usize>) -> Result<Vec<u8>> {
        let mut bytes = zeroed_bytes(rows.len() * self.row_bytes())?;
        self.read_into(rows, &mut bytes).map(|()| bytes)
    }

    fn read_into(&self, rows: Range<usize>, bytes: &mut [u8]) -> Result<()> {
        match &self.contents {
            _ if bytes.is_empty() => {}
            Contents::Unread(_, read) => read(rows, bytes)?,
            Contents::Tensor(tensor) => {
                for (row, encoded) in rows.zip(bytes.chunks_mut(self.row_bytes())) {
                    tensor.dtype().encode(&tensor.row(row), encoded);
                }
            }
        }
        Ok(())
    }

    /// The exact values of some rows, one after another.
    #[doc(hidden)]
    pub fn values(&self, rows: Range<usize>) -> Result<Vec<f64>> {
        let (cols, mut values) = (self.cols().max(1), vec![0.0; rows.len() * self.cols()]);
        if let Some(tensor) = self.tensor() {
            rows.zip(values.chunks_mut(cols)).for_each(|(row, values)| tensor.read(row, 0, values));
            return Ok(values);
        }
        for (row, values) in self.read(rows)?.chunks(self.row_bytes().max(1)).zip(values.chunks_mut(cols)) {
            match self.format {
                WeightFormat::Plain => self.dtype().decode(row, values),
                format => blocks::decode_row(format, row, values),
            }
        }
        Ok(values)
    }

    /// Rounds some rows to `dtype`, on all cores.
    pub(crate) fn encode_rows(&self, rows: Range<usize>, dtype: DType, encoded: &mut [u8]) -> Result<()> {
        self.convert_rows(rows, encoded, |rows, encoded| {
            match &self.contents {
                Contents::Unread(stored, read) if *stored == dtype && !self.format.is_quantized() => {
                    read(rows, encoded)?
                }
                _ => dtype.encode(&self.values(rows)?, encoded),
            }
            Ok(())
        })
    }

    /// Shares `rows`, and their equally long rows of `converted`, among the cores, in whole panels.
    pub(crate) fn convert_rows(
        &self,
        rows: Range<usize>,
        converted: &mut [u8],
        convert: impl Fn(Range<usize>, &mut [u8]) -> Result<()> + Sync,
    ) -> Result<()> {
        const TASK_WEIGHTS: usize = 1 << 19;
        if converted.is_empty() {
            return Ok(());
        }
        let (pitch, task_rows) =
            (converted.len() / rows.len(), TASK_WEIGHTS.div_ceil(self.cols()).next_multiple_of(PANEL_ROWS));
        converted.par_chunks_mut(task_rows * pitch).enumerate().try_for_each(|(task, converted)| {
            let first = rows.start + task * task_rows;
            convert(first..first + converted.len() / pitch, converted)
        })
    }
}

impl Shaped for HostWeights {
    fn dtype_and_shape(&self) -> (DType, &[usize]) {
        (self.dtype(), &self.shape)
    }
}

impl fmt::Debug for HostWeights {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "HostWeights({} {:?})", self.format, self.shape)
    }
}
