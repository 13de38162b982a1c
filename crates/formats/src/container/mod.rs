//! One tensor file of any format, recognised by its first bytes.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use wgsparse_gpu::{Error, HostWeights, Result};

use crate::numpy::npz::Npz;
use crate::numpy::{npy, npz};
use crate::stored::array::{Array, unsupported_type};
use crate::stored::file::{DataFile, START_BYTES, unrecognised};
use crate::stored::{Element, Entry, Kind, Stored, Tensors};
use crate::{gguf, safetensors};

enum Contents {
    Safetensors(Tensors),
    Gguf(Tensors),
    Npz(Npz),
    Npy(npy::Header),
    /// What may be a sparse matrix as text. It has no tensors.
    Text,
}

/// A file whose header has been read.
pub struct Container {
    pub path: PathBuf,
    /// Empty for an npy file, whose one tensor has no name.
    pub names: Vec<String>,
    file: Arc<DataFile>,
    contents: Contents,
}

impl Container {
    /// The error for a file of no known format ends with the `hint` for its first bytes.
    pub fn open(path: &Path, hint: fn(&[u8]) -> &'static str) -> Result<Self> {
        let opened = Self::new(DataFile::open_or_drain(path, |start| reader_of(start).is_some())?)?;
        let Some(file) = opened.text() else { return Ok(opened) };
        let start = file.start(START_BYTES)?;
        let expected = format!("a safetensors, npy, npz or GGUF file{}", hint(&start));
        Err(file.fault(unrecognised(&start, &expected)))
    }

    /// Also takes text.
    pub fn open_matrix(path: &Path) -> Result<Self> {
        Self::new(DataFile::open_or_drain(path, |_| true)?)
    }

    fn new(file: Arc<DataFile>) -> Result<Self> {
        let contents = reader_of(&file.start(START_BYTES)?).map_or(Ok(Contents::Text), |read| read(&file))?;
        let names = match &contents {
            Contents::Safetensors(tensors) | Contents::Gguf(tensors) => tensors.keys().cloned().collect(),
            Contents::Npz(archive) => archive.names(),
            Contents::Npy(_) | Contents::Text => Vec::new(),
        };
        Ok(Self { path: file.path.clone(), names, file, contents })
    }

    pub fn is_npy(&self) -> bool {
        matches!(self.contents, Contents::Npy(_))
    }

    pub fn text(&self) -> Option<&Arc<DataFile>> {
        matches!(self.contents, Contents::Text).then_some(&self.file)
    }

    /// Nothing unless `key` is a string of an npz file.
    pub fn string(&self, key: &str) -> Result<Option<String>> {
        match &self.contents {
            Contents::Npz(archive) => archive.string(key).map_err(|problem| self.fault(key, problem)),
            _ => Ok(None),
        }
    }

    pub fn has(&self, key: &str) -> bool {
        self.names.iter().any(|name| name == key)
    }

    /// A plain tensor's type, from its header.
    pub fn element(&self, key: &str) -> Option<Element> {
        match (&self.contents, self.stored(key).map(|tensor| &tensor.entry.kind)) {
            (Contents::Npz(archive), _) => archive.header(key).ok().map(|header| header.element),
            (Contents::Npy(header), _) => Some(header.element),
            (_, Some(Kind::Plain(element))) => Some(*element),
            _ => None,
        }
    }

    /// A tensor's shape, from its header.
    pub fn shape(&self, key: &str) -> Result<Vec<usize>> {
        let shape = match &self.contents {
            Contents::Npz(archive) => archive.header(key).map(|header| header.shape),
            Contents::Npy(header) => Ok(header.shape.clone()),
            _ => self
                .stored(key)
                .map(|tensor| tensor.entry.shape.clone())
                .ok_or("it is not in the file".into()),
        };
        shape.map_err(|problem| self.fault(key, problem))
    }

    /// Reads one plain tensor, and no other. An npy file gives its tensor for any key.
    pub fn read(&self, key: &str) -> Result<Array> {
        let array = match (&self.contents, self.stored(key).map(|tensor| &tensor.entry)) {
            (Contents::Npz(archive), _) => archive.read(key),
            (Contents::Npy(header), _) => header.read_array(&mut self.file.cursor(header.length as u64)),
            (_, None) => Err("it is not in the file".into()),
            (_, Some(Entry { kind: Kind::Plain(element), shape, bytes })) => {
                let bytes = self
                    .file
                    .read(bytes.start, bytes.end - bytes.start)
                    .map_err(|error| error.naming(key))?;
                Ok(Array { element: *element, shape: shape.clone(), bytes })
            }
            (_, Some(Entry { kind: Kind::Blocks(format), .. })) => {
                Err(format!("it is quantized as {format}, but this input takes only plain tensors"))
            }
            (Contents::Gguf(_), Some(entry)) => Err(gguf::unsupported_type(&entry.kind)),
            (_, Some(entry)) => Err(unsupported_type(&entry.kind)),
        };
        array.map_err(|problem| self.fault(key, problem))
    }

    /// Nothing unless the tensor is quantized. Its blocks stay in the file.
    pub fn quantized(&self, key: &str) -> Result<Option<HostWeights>> {
        let blocks = self.stored(key).filter(|tensor| matches!(tensor.entry.kind, Kind::Blocks(_)));
        blocks.map_or(Ok(None), Stored::weights)
    }

    fn stored(&self, key: &str) -> Option<&Stored> {
        match &self.contents {
            Contents::Safetensors(tensors) | Contents::Gguf(tensors) => tensors.get(key),
            _ => None,
        }
    }

    fn fault(&self, key: &str, problem: String) -> Error {
        self.file.fault(format!("tensor `{key}`: {problem}"))
    }
}

type Reader = fn(&Arc<DataFile>) -> Result<Contents>;

fn reader_of(start: &[u8]) -> Option<Reader> {
    if npy::recognises(start) {
        Some(|file| {
            let header = npy::Header::read(&mut file.cursor(0), file.length);
            header.map(Contents::Npy).map_err(|problem| file.fault(problem))
        })
    } else if gguf::recognises(start) {
        // Before safetensors, whose one telling byte is here part of a count.
        Some(|file| Ok(Contents::Gguf(gguf::Header::read(file)?.tensors)))
    } else if safetensors::recognises(start) {
        Some(|file| safetensors::read(file).map(Contents::Safetensors))
    } else if npz::recognises(start) {
        Some(|file| Npz::open(file).map(Contents::Npz).map_err(|problem| file.fault(problem)))
    } else {
        None
    }
}
