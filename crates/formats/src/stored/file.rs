//! A file that is read by position. A mapping would count every page read as resident memory, and would
//! end the process if the file were cut.

use serde::de::DeserializeOwned;
use std::fmt::Display;
use std::fs;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use wgsparse_gpu::host::memory::zeroed_bytes;
use wgsparse_gpu::{Error, Result};

use super::handle::Handle;
use super::python_json::quote_non_finite;
use crate::text::{decode, printable};

/// Enough to tell a file's format.
pub const START_BYTES: u64 = 32;
const LFS_POINTER: &[u8] = b"version https://git-lfs";

/// An error whose problem may quote a file: it is made printable, and loses its middle if it is very long.
pub fn fault(path: &Path, problem: impl Display) -> Error {
    const KEPT: usize = 500;
    let mut problem = problem.to_string();
    if problem.len() > 2 * KEPT {
        let middle = problem.floor_char_boundary(KEPT)..problem.ceil_char_boundary(problem.len() - KEPT);
        problem.replace_range(middle, "…");
    }
    Error::file(path, printable(&problem))
}

pub fn cannot_read(error: io::Error) -> String {
    match error.kind() {
        io::ErrorKind::UnexpectedEof => "the file is cut short".to_owned(),
        _ => format!("cannot read: {error}"),
    }
}

/// The problem of a file whose first bytes are not those of `expected`.
pub fn unrecognised(start: &[u8], expected: &str) -> String {
    match start.len() {
        0 => "the file is empty".into(),
        length @ 1..=8 => format!("the file is cut short: it holds only {length} bytes"),
        _ if start.starts_with(LFS_POINTER) => {
            "this is a Git LFS pointer; fetch the real file with `git lfs pull`".into()
        }
        _ => format!("this is not {expected}"),
    }
}

pub struct DataFile {
    pub path: PathBuf,
    pub length: u64,
    contents: Contents,
}

enum Contents {
    File(Handle),
    /// All that a pipe gave.
    #[cfg(feature = "files")]
    Memory(Vec<u8>),
}

impl DataFile {
    /// Takes only a regular file.
    pub fn open(path: &Path) -> Result<Arc<Self>> {
        let failed = |error| fault(path, cannot_read(error));
        // Asked first, because opening a pipe waits for a writer.
        let metadata = fs::metadata(path).map_err(failed)?;
        if !metadata.is_file() {
            return Err(fault(path, "this is not a regular file, and a checkpoint is read by position"));
        }
        let contents = Contents::File(Handle::open(path).map_err(failed)?);
        Ok(Arc::new(Self { path: path.to_owned(), length: metadata.len(), contents }))
    }

    /// Also takes a pipe. That may never end, so it is read past its start only if `is_wanted` says so.
    #[cfg(feature = "files")]
    pub fn open_or_drain(path: &Path, is_wanted: impl Fn(&[u8]) -> bool) -> Result<Arc<Self>> {
        if path.is_file() {
            return Self::open(path);
        }
        let drain = || {
            let (mut pipe, mut bytes) = (fs::File::open(path)?, Vec::new());
            (&pipe).take(START_BYTES).read_to_end(&mut bytes)?;
            if is_wanted(&bytes) {
                pipe.read_to_end(&mut bytes)?;
            }
            Ok(bytes)
        };
        let bytes = drain().map_err(|error| fault(path, cannot_read(error)))?;
        Ok(Arc::new(Self {
            path: path.to_owned(),
            length: bytes.len() as u64,
            contents: Contents::Memory(bytes),
        }))
    }

    pub fn fault(&self, problem: impl Display) -> Error {
        fault(&self.path, problem)
    }

    /// Fails unless the first bytes are those of `expected`.
    pub fn require_format(&self, recognises: fn(&[u8]) -> bool, expected: &str) -> Result<()> {
        let start = self.start(START_BYTES)?;
        if recognises(&start) { Ok(()) } else { Err(self.fault(unrecognised(&start, expected))) }
    }

    pub fn json<T: DeserializeOwned>(&self, most_bytes: u64) -> Result<T> {
        if self.length > most_bytes {
            return Err(
                self.fault(format!("it has {} bytes, but at most {most_bytes} are read", self.length))
            );
        }
        let text = self.start(most_bytes)?;
        serde_json::from_str(&quote_non_finite(&decode(&text))).map_err(|error| match error {
            _ if text.is_empty() || text.starts_with(LFS_POINTER) => self.fault(unrecognised(&text, "JSON")),
            _ if error.is_eof() => self.fault(format!("the file is cut short: {error}")),
            _ => self.fault(format!("the JSON is damaged: {error}")),
        })
    }

    pub fn start(&self, most_bytes: u64) -> Result<Vec<u8>> {
        self.read(0, self.length.min(most_bytes))
    }

    pub fn read(&self, offset: u64, count: u64) -> Result<Vec<u8>> {
        let mut bytes = zeroed_bytes(count.try_into().unwrap_or(usize::MAX))?;
        self.read_at(offset, &mut bytes).map(|()| bytes)
    }

    /// Any number of threads may read at once.
    pub fn read_at(&self, offset: u64, bytes: &mut [u8]) -> Result<()> {
        self.fill(offset, bytes).map_err(|error| self.fault(cannot_read(error)))
    }

    pub fn cursor(self: &Arc<Self>, position: u64) -> Cursor {
        Cursor { file: self.clone(), position }
    }

    fn fill(&self, offset: u64, bytes: &mut [u8]) -> io::Result<()> {
        match &self.contents {
            Contents::File(file) => file.read_exact_at(offset, bytes),
            #[cfg(feature = "files")]
            Contents::Memory(all) => all.get(offset as usize..).unwrap_or_default().read_exact(bytes),
        }
    }
}

/// A position of its own in a file. It fails, rather than ends early, if the file was cut after it was opened.
#[derive(Clone)]
pub struct Cursor {
    file: Arc<DataFile>,
    position: u64,
}

impl Read for Cursor {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let count = self.file.length.saturating_sub(self.position).min(bytes.len() as u64);
        self.file.fill(self.position, &mut bytes[..count as usize])?;
        self.position += count;
        Ok(count as usize)
    }
}

impl Seek for Cursor {
    fn seek(&mut self, target: SeekFrom) -> io::Result<u64> {
        let position = match target {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::Current(step) => self.position.checked_add_signed(step),
            SeekFrom::End(step) => self.file.length.checked_add_signed(step),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}
