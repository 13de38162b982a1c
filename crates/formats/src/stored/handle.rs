//! A regular file that may be read at any time, though a process can keep only so many open.

use std::fs::{File, Metadata};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::SystemTime;

/// A quarter of the 256 descriptors that macOS allows by default.
const MOST_KEPT_OPEN: usize = 64;
static KEPT_OPEN: AtomicUsize = AtomicUsize::new(0);

pub enum Handle {
    Open(File),
    /// Opened for each read.
    Closed {
        path: PathBuf,
        stamp: Stamp,
    },
}

/// What tells a file from one that has replaced it.
type Stamp = (u64, Option<SystemTime>);

fn stamp_of(metadata: &Metadata) -> Stamp {
    (metadata.len(), metadata.modified().ok())
}

impl Handle {
    pub fn open(path: &Path) -> io::Result<Self> {
        let file = File::open(path)?;
        if KEPT_OPEN.try_update(Relaxed, Relaxed, |kept| (kept < MOST_KEPT_OPEN).then_some(kept + 1)).is_ok()
        {
            return Ok(Self::Open(file));
        }
        // The working directory may change.
        Ok(Self::Closed { path: std::path::absolute(path)?, stamp: stamp_of(&file.metadata()?) })
    }

    pub fn read_exact_at(&self, offset: u64, bytes: &mut [u8]) -> io::Result<()> {
        match self {
            Self::Open(file) => read_exact_at(file, offset, bytes),
            Self::Closed { path, stamp } => {
                let file = File::open(path)?;
                match stamp_of(&file.metadata()?) {
                    now if now == *stamp => read_exact_at(&file, offset, bytes),
                    (length, _) if length < stamp.0 => Err(io::ErrorKind::UnexpectedEof.into()),
                    _ => Err(io::Error::other("the file has changed since it was opened")),
                }
            }
        }
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        if let Self::Open(_) = self {
            KEPT_OPEN.fetch_sub(1, Relaxed);
        }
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
