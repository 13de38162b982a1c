//! A checkpoint's file, read by position. A mapping would count every page read as resident memory.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, BufReader, Seek};
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;

use crate::text::printable;
use wgsparse_gpu::{Error, Result};

const LFS_POINTER: &[u8] = b"version https://git-lfs";

/// An error whose problem may quote a file: it is made printable, and loses its middle if it is very long.
pub(super) fn fault(path: &Path, problem: impl Display) -> Error {
    const KEPT: usize = 500;
    let mut problem = problem.to_string();
    if problem.len() > 2 * KEPT {
        let middle = problem.floor_char_boundary(KEPT)..problem.ceil_char_boundary(problem.len() - KEPT);
        problem.replace_range(middle, "…");
    }
    Error::file(path, printable(&problem))
}

pub(super) fn cannot_read(error: io::Error) -> String {
    match error.kind() {
        io::ErrorKind::UnexpectedEof => "the file is cut short".to_owned(),
        _ => format!("cannot read: {error}"),
    }
}

/// The problem of a file whose first 32 bytes are not those of `expected`.
pub(crate) fn unrecognised(start: &[u8], expected: &str) -> String {
    match start.len() {
        0 => "the file is empty".into(),
        length @ 1..=8 => format!("the file is cut short: it holds only {length} bytes"),
        _ if start.starts_with(LFS_POINTER) => {
            "this is a Git LFS pointer; fetch the real file with `git lfs pull`".into()
        }
        _ => format!("this is not {expected}"),
    }
}

pub(super) struct DataFile {
    pub path: PathBuf,
    pub length: u64,
    file: File,
}

impl DataFile {
    pub fn open(path: &Path) -> Result<Self> {
        let failed = |error| fault(path, cannot_read(error));
        // Asked first, because opening a pipe waits for a writer.
        let metadata = fs::metadata(path).map_err(failed)?;
        if !metadata.is_file() {
            return Err(fault(path, "this is not a regular file, and a checkpoint is read by position"));
        }
        Ok(Self { path: path.to_owned(), length: metadata.len(), file: File::open(path).map_err(failed)? })
    }

    pub fn fault(&self, problem: impl Display) -> Error {
        fault(&self.path, problem)
    }

    /// The file from its start, once its first bytes are those of `expected`.
    pub fn reader(&self, recognises: fn(&[u8]) -> bool, expected: &str) -> Result<BufReader<&File>> {
        let start = self.start(32)?;
        if !recognises(&start) {
            return Err(self.fault(unrecognised(&start, expected)));
        }
        // Windows moves the cursor in a positioned read.
        (&self.file).rewind().map_err(|error| self.fault(cannot_read(error)))?;
        Ok(BufReader::with_capacity(1 << 16, &self.file))
    }

    pub fn json<T: DeserializeOwned>(&self, most_bytes: u64) -> Result<T> {
        if self.length > most_bytes {
            return Err(
                self.fault(format!("it has {} bytes, but at most {most_bytes} are read", self.length))
            );
        }
        let text = self.start(most_bytes)?;
        serde_json::from_slice(&text).map_err(|error| match error {
            _ if text.is_empty() || text.starts_with(LFS_POINTER) => self.fault(unrecognised(&text, "JSON")),
            _ if error.is_eof() => self.fault(format!("the file is cut short: {error}")),
            _ => self.fault(format!("the JSON is damaged: {error}")),
        })
    }

    fn start(&self, most_bytes: u64) -> Result<Vec<u8>> {
        let mut bytes = vec![0; self.length.min(most_bytes) as usize];
        self.read_at(0, &mut bytes).map(|()| bytes)
    }

    /// Any number of threads may read at once.
    pub fn read_at(&self, offset: u64, bytes: &mut [u8]) -> Result<()> {
        read_exact_at(&self.file, offset, bytes).map_err(|error| self.fault(cannot_read(error)))
    }
}

#[cfg(unix)]
fn read_exact_at(file: &File, offset: u64, bytes: &mut [u8]) -> io::Result<()> {
    std::os::unix::fs::FileExt::read_exact_at(file, bytes, offset)
}

#[cfg(windows)]
fn read_exact_at(file: &File, offset: u64, bytes: &mut [u8]) -> io::Result<()> {
    let mut done = 0;
    while done < bytes.len() {
        match std::os::windows::fs::FileExt::seek_read(file, &mut bytes[done..], offset + done as u64)? {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            count => done += count,
        }
    }
    Ok(())
}

#[cfg(not(any(unix, windows)))]
fn read_exact_at(_: &File, _: u64, _: &mut [u8]) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}
