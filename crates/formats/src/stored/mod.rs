//! A tensor as a file stores it: what the readers of all formats give.

#[cfg(feature = "files")]
pub mod array;
pub mod file;
mod handle;
mod kind;
mod python_json;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::Range;
use std::sync::Arc;

pub use kind::{Element, Kind};

use wgsparse_gpu::host::memory::zeroed_bytes;
use wgsparse_gpu::host::shape::{byte_count, rows_and_cols};
use wgsparse_gpu::{DType, Error, HostWeights, Result, WeightFormat};

use file::DataFile;

/// What a header says of a tensor.
#[derive(Clone, Debug)]
pub struct Entry {
    pub kind: Kind,
    /// Row-major.
    pub shape: Vec<usize>,
    /// Within the file. Empty for a type whose size is not known.
    pub bytes: Range<u64>,
}

#[derive(Clone)]
pub struct Stored {
    pub name: String,
    pub entry: Entry,
    pub file: Arc<DataFile>,
}

impl Stored {
    pub fn fault(&self, problem: impl Display) -> Error {
        self.file.fault(format!("tensor `{}`: {problem}", self.name))
    }

    /// The format of weights, and the type of plain ones. Nothing unless the tensor alone holds their values.
    pub fn format(&self) -> Option<(WeightFormat, DType)> {
        match self.entry.kind {
            Kind::Plain(Element::Float(dtype)) => Some((WeightFormat::Plain, dtype)),
            Kind::Blocks(format) => Some((format, DType::F32)),
            _ => None,
        }
    }

    /// Weights that stay in the file, if the tensor has a [`format`](Self::format).
    pub fn weights(&self) -> Result<Option<HostWeights>> {
        let Some((format, dtype)) = self.format() else { return Ok(None) };
        let shape = &self.entry.shape;
        byte_count(DType::F32, shape).map_err(|error| self.fault(error))?;
        let (tensor, pitch) = (self.clone(), format.row_bytes(dtype, rows_and_cols(shape).1));
        HostWeights::unread(format, dtype, shape, move |rows, bytes| {
            tensor.read_at(rows.start, pitch, 0, bytes)
        })
        .map(Some)
    }

    pub fn require_shape(&self, shape: &[usize]) -> Result<()> {
        let stored = &self.entry.shape;
        // llama.cpp keeps a matrix of one row as a vector.
        if stored == shape || shape.strip_prefix(&[1]) == Some(stored) {
            return Ok(());
        }
        Err(self.fault(format!("its shape is {stored:?}, but the model's configuration needs {shape:?}")))
    }

    /// Reads from row `first` on, where rows lie `pitch` bytes apart, less the first `skipped` bytes.
    pub fn read_at(&self, first: usize, pitch: usize, skipped: usize, bytes: &mut [u8]) -> Result<()> {
        self.file.read_at(self.entry.bytes.start + first as u64 * pitch as u64 + skipped as u64, bytes)
    }

    /// `count` rows of `pitch` bytes.
    pub fn rows(&self, first: usize, count: usize, pitch: usize) -> Result<Vec<u8>> {
        let mut bytes = zeroed_bytes(count * pitch)?;
        self.read_at(first, pitch, 0, &mut bytes).map(|()| bytes)
    }
}

pub type Tensors = BTreeMap<String, Stored>;
