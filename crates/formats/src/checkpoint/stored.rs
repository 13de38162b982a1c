//! A tensor as a file stores it.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use super::file::DataFile;
use wgsparse_gpu::host::memory::zeroed_bytes;
use wgsparse_gpu::{DType, Error, Result, WeightFormat};

/// The type of a stored tensor.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Kind {
    Float(DType),
    F64,
    Integer {
        signed: bool,
        size: usize,
    },
    /// GGUF's blocks.
    Blocks(WeightFormat),
    /// The codes of FP8 weights.
    E4m3,
    /// Powers of two, as scales.
    E8m0,
    /// The name of a type that nothing here reads.
    Other(String),
}

impl Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Float(dtype) => dtype.fmt(f),
            Self::F64 => f.write_str("f64"),
            Self::Integer { signed, size } => write!(f, "{}{}", if *signed { 'i' } else { 'u' }, size * 8),
            Self::Blocks(format) => format.fmt(f),
            Self::E4m3 => f.write_str("F8_E4M3"),
            Self::E8m0 => f.write_str("F8_E8M0"),
            Self::Other(name) => f.write_str(name),
        }
    }
}

/// What a header says of a tensor.
#[derive(Clone, Debug)]
pub(crate) struct Entry {
    pub kind: Kind,
    /// Row-major.
    pub shape: Vec<usize>,
    /// Within the file. Empty for a type whose size is not known.
    pub bytes: Range<u64>,
}

#[derive(Clone)]
pub(super) struct Stored {
    pub name: String,
    pub entry: Entry,
    pub file: Arc<DataFile>,
}

impl Stored {
    pub fn fault(&self, problem: impl Display) -> Error {
        self.file.fault(format!("tensor `{}`: {problem}", self.name))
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

pub(super) type Tensors = BTreeMap<String, Stored>;

/// The tensors of a model, in however many files.
pub(super) trait Store: Send + Sync {
    fn paths(&self) -> Vec<PathBuf>;

    fn names(&self) -> Vec<&str>;

    /// The tensors whose names are wanted. Only their files need be there.
    fn select(&self, is_wanted: &dyn Fn(&str) -> bool) -> Result<Tensors>;
}

/// A model whose headers have all been read.
pub(super) struct Listed {
    pub paths: Vec<PathBuf>,
    pub tensors: Tensors,
}

impl Store for Listed {
    fn paths(&self) -> Vec<PathBuf> {
        self.paths.clone()
    }

    fn names(&self) -> Vec<&str> {
        self.tensors.keys().map(String::as_str).collect()
    }

    fn select(&self, is_wanted: &dyn Fn(&str) -> bool) -> Result<Tensors> {
        let wanted = self.tensors.iter().filter(|(name, _)| is_wanted(name));
        Ok(wanted.map(|(name, tensor)| (name.clone(), tensor.clone())).collect())
    }
}
