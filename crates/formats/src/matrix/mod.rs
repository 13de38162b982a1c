//! A user's sparse matrix, from a SciPy npz, a Matrix Market file or a DLMC smtx.

mod entries;
mod market;
mod scanner;
pub mod scipy;
mod smtx;
#[cfg(test)]
mod tests;
mod text;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use wgsparse_gpu::{DType, Error, HostTensor, Result};
use wgsparse_ops::csr::Pattern;

use crate::container::Container;
use crate::stored::array::note_overflows;
use crate::stored::file::{DataFile, unrecognised};
use crate::text::printable;
use entries::Entries;
use scanner::Scanner;
use text::Line;

/// A tar archive's first block.
const START_BYTES: u64 = 512;
const TAR_MARK_AT: usize = 257;

/// The message of an error, to which the file's name is yet to be added.
type Parsed<T> = Result<T, String>;

pub struct SparseMatrix {
    pub path: PathBuf,
    pub pattern: Pattern,
    /// In the pattern's order.
    pub values: Vec<f64>,
    /// Present for a SciPy file whose `data` is not in that order.
    pub stored: Option<StoredOrder>,
}

/// A SciPy file's `data`, flattened.
pub struct StoredOrder {
    pub format: String,
    pub data: Vec<f64>,
    /// The pattern's entry that each one adds to.
    pub places: Vec<u32>,
}

/// What a format's reader gives.
struct Contents {
    pattern: Pattern,
    values: Vec<f64>,
    stored: Option<StoredOrder>,
}

impl SparseMatrix {
    pub fn open(path: &Path) -> Result<Self> {
        Self::read(&Container::open_matrix(path)?)
    }

    pub(crate) fn read(file: &Container) -> Result<Self> {
        let contents = match file.text() {
            Some(text) => parse_text(text),
            None => scipy::read(file),
        };
        let Contents { pattern, values, stored } =
            contents.map_err(|problem| Error::file(&file.path, printable(&problem)))?;
        Ok(Self { path: file.path.clone(), pattern, values, stored })
    }

    /// As the tensor `name` of shape `[nnz]`.
    pub fn values_as(&self, name: &str, dtype: DType) -> Result<HostTensor> {
        let overflows = |value: &&f64| value.is_finite() && dtype.round(**value).is_infinite();
        note_overflows(name, self.values.iter().filter(overflows).count(), dtype);
        HostTensor::from_f64(dtype, &[self.values.len()], &self.values)
    }

    /// Nothing unless a row names a column twice, as only a SciPy CSR file's may.
    pub fn with_repeats_summed(&self) -> Result<Option<Self>> {
        let rows = &self.pattern.sparsity.by_row;
        if rows.spans().all(|span| rows.indices[span].is_sorted_by(|a, b| a < b)) {
            return Ok(None);
        }
        let sum = || {
            let mut entries = Entries::with_room(self.pattern.shape(), self.values.len())?;
            for ((row, &col), &value) in rows.owners().zip(&rows.indices).zip(&self.values) {
                entries.push(row, col as usize, value)?;
            }
            entries.into_csr(None)
        };
        let Contents { pattern, values, .. } = sum().map_err(|problem| Error::file(&self.path, problem))?;
        let has_repeats = pattern.nnz() < self.pattern.nnz();
        Ok(has_repeats.then(|| Self { path: self.path.clone(), pattern, values, stored: None }))
    }
}

impl std::fmt::Display for SparseMatrix {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let ([rows, cols], entries) = (self.pattern.shape(), self.pattern.nnz());
        write!(f, "the matrix of {} is {rows} × {cols}, with {entries} entries", self.path.display())
    }
}

fn problem_of(error: Error) -> String {
    match error {
        Error::File { problem, .. } => problem,
        other => other.to_string(),
    }
}

/// Whether a file's first bytes may be those of a matrix as text.
pub(crate) fn resembles_text(start: &[u8]) -> bool {
    let is_known = |line: Line| market::recognises(line.text) || smtx::recognises(line.text);
    scanner::is_gzip(start) || Scanner::new(start).line().is_ok_and(|line| line.is_some_and(is_known))
}

fn parse_text(file: &Arc<DataFile>) -> Parsed<Contents> {
    let (mut scanner, start) = Scanner::open(file, START_BYTES)?;
    // SuiteSparse and the DLMC both come as such.
    if start.get(TAR_MARK_AT..).is_some_and(|rest| rest.starts_with(b"ustar")) {
        return Err("this is a tar archive; unpack it, and give a matrix's file".into());
    }
    match scanner.line()? {
        Some(line) if market::recognises(line.text) => {
            let banner = market::parse_banner(line).map_err(|problem| line.error(problem))?;
            market::parse(banner, scanner)
        }
        Some(line) if smtx::recognises(line.text) => {
            let sizes = smtx::parse_sizes(line).map_err(|problem| line.error(problem))?;
            smtx::parse(sizes, scanner)
        }
        _ => Err(unrecognised(
            &start,
            "a SciPy npz, a Matrix Market file (which starts with `%%MatrixMarket`) \
             or a DLMC smtx (which starts with `ROWS, COLUMNS, ENTRIES`)",
        )),
    }
}
