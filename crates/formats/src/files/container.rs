//! One tensor file of any format, recognised by its first bytes.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::array::{Array, Element};
use super::gguf::Gguf;
use super::numpy::Npz;
use super::safetensors::Safetensors;
use super::target::is_same_file;
use super::{matrix, numpy};
use crate::checkpoint::{gguf, safetensors, unrecognised};
use crate::text::printable;
use wgsparse_gpu::host::tensor::SharedBytes;
use wgsparse_gpu::{Error, HostWeights, Result};

enum Contents {
    Safetensors(Safetensors),
    Gguf(Gguf),
    Npz(Npz),
    Npy(Array),
    /// What may be a sparse matrix as text. It has no tensors.
    Text(SharedBytes),
}

pub struct Container {
    pub path: PathBuf,
    /// Empty for an npy file, whose one tensor has no name.
    pub names: Vec<String>,
    contents: Contents,
}

impl Container {
    pub fn open(path: &Path) -> Result<Self> {
        Self::new(path, read_contents(path, false))
    }

    /// Also takes text.
    pub fn open_matrix(path: &Path) -> Result<Self> {
        Self::new(path, read_contents(path, true))
    }

    fn new(path: &Path, contents: Result<Contents, String>) -> Result<Self> {
        let contents = contents.map_err(|problem| Error::file(path, printable(&problem)))?;
        Ok(Self {
            path: path.to_owned(),
            names: match &contents {
                Contents::Safetensors(file) => file.names(),
                Contents::Gguf(file) => file.names(),
                Contents::Npz(file) => file.names(),
                Contents::Npy(_) | Contents::Text(_) => Vec::new(),
            },
            contents,
        })
    }

    pub fn is_npy(&self) -> bool {
        matches!(self.contents, Contents::Npy(_))
    }

    pub fn is_same_as(&self, other: &Self) -> bool {
        is_same_file(&self.path, &other.path)
    }

    pub fn text(&self) -> Option<&[u8]> {
        match &self.contents {
            Contents::Text(bytes) => Some((**bytes).as_ref()),
            _ => None,
        }
    }

    /// Nothing unless `key` is a string of an npz file.
    pub fn string(&self, key: &str) -> Result<Option<String>> {
        match &self.contents {
            Contents::Npz(file) => file.string(key).map_err(|problem| self.fault(key, problem)),
            _ => Ok(None),
        }
    }

    pub fn has(&self, key: &str) -> bool {
        self.names.iter().any(|name| name == key)
    }

    /// A tensor's type, at no cost. Nothing if [`Container::read`] would fail.
    pub fn element(&self, key: &str) -> Option<Element> {
        match &self.contents {
            Contents::Npz(file) => file.element(key),
            _ => Some(self.read(key).ok()?.element),
        }
    }

    /// An npy file gives its tensor for any key.
    pub fn read(&self, key: &str) -> Result<Array> {
        let array = match &self.contents {
            Contents::Safetensors(file) => file.read(key),
            Contents::Gguf(file) => file.read(key),
            Contents::Npz(file) => file.read(key),
            Contents::Npy(array) => Ok(array.clone()),
            Contents::Text(_) => Err("it is not in the file".into()),
        };
        array.map_err(|problem| self.fault(key, problem))
    }

    fn fault(&self, key: &str, problem: String) -> Error {
        Error::file(&self.path, printable(&format!("tensor `{key}`: {problem}")))
    }

    /// Nothing unless the tensor is quantized.
    pub fn quantized(&self, key: &str) -> Result<Option<HostWeights>> {
        match &self.contents {
            Contents::Gguf(file) => file.quantized(key),
            _ => Ok(None),
        }
    }
}

fn read_contents(path: &Path, takes_text: bool) -> Result<Contents, String> {
    let cannot_read = |error| format!("cannot read: {error}");
    let file = File::open(path).map_err(cannot_read)?;
    let mut start = Vec::new();
    let first_bytes = (&file).take(32).read_to_end(&mut start);
    first_bytes.map_err(cannot_read)?;
    let whole = || map_or_read(&file, &start).map_err(cannot_read);
    if numpy::recognises_npy(&start) {
        numpy::read_npy(whole()?).map(Contents::Npy)
    } else if gguf::recognises(&start) {
        // Before safetensors, whose one telling byte is here part of a count.
        Gguf::open(whole()?).map(Contents::Gguf)
    } else if safetensors::recognises(&start) {
        Safetensors::open(whole()?).map(Contents::Safetensors)
    } else if numpy::recognises_npz(&start) {
        Npz::open(whole()?).map(Contents::Npz)
    } else if takes_text {
        whole().map(Contents::Text)
    } else {
        let hint = if matrix::resembles_text(&start) {
            "; a CSR operator takes a matrix as matrix=FILE"
        } else {
            ""
        };
        Err(unrecognised(&start, &format!("a safetensors, npy, npz or GGUF file{hint}")))
    }
}

/// Maps a regular file. A pipe is read to its end; `start` is what was taken from it already.
fn map_or_read(mut file: &File, start: &[u8]) -> io::Result<SharedBytes> {
    let mut bytes = start.to_vec();
    file.read_to_end(&mut bytes)?;
    Ok(Arc::new(bytes))
}
