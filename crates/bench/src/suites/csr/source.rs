//! Where a case's pattern comes from, and its reuse by the cases that follow.

use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};
use wgsparse_gpu::Result;
use wgsparse_ops::csr::Pattern;

use super::generated::Generated;

/// The last pattern, with its tables on the GPU. Building one takes far longer than timing a case.
static LAST: Mutex<Option<(Source, Pattern)>> = Mutex::new(None);

#[derive(Clone, PartialEq)]
pub enum Source {
    Generated(Generated),
    File(PathBuf),
}

impl Source {
    /// The rows, the columns and about the entries. A file is read for them, so a bad one is found before any work.
    pub fn extent(&self) -> Result<[usize; 3]> {
        match *self {
            Source::Generated(pattern) => Ok([pattern.size, pattern.size, pattern.approximate_entries()]),
            Source::File(_) => {
                self.pattern().map(|pattern| [pattern.shape()[0], pattern.shape()[1], pattern.nnz()])
            }
        }
    }

    pub fn pattern(&self) -> Result<Pattern> {
        // Not locked while building: a thread that waits for its tasks may take up another case.
        let last = || LAST.lock().unwrap_or_else(PoisonError::into_inner);
        last().take_if(|(source, _)| source != self);
        if let Some((_, pattern)) = last().as_ref().filter(|(source, _)| source == self) {
            return Ok(pattern.clone());
        }
        let pattern = match *self {
            Source::Generated(pattern) => pattern.build()?,
            #[cfg(feature = "run")]
            Source::File(ref path) => wgsparse_formats::files::SparseMatrix::open(path)?.pattern,
            #[cfg(not(feature = "run"))]
            Source::File(ref path) => return Err(wgsparse_gpu::Error::file(path, "the page reads no files")),
        };
        *last() = Some((self.clone(), pattern.clone()));
        Ok(pattern)
    }
}
