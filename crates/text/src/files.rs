//! The small text and JSON files of a model.

use serde::de::DeserializeOwned;
use std::fmt::Display;
use std::fs;
use std::path::Path;
use wgsparse_formats::text::{decode, printable};
use wgsparse_gpu::{Error, Result};

/// The largest tokenizer.json of a published model has about 35 MB.
const MOST_BYTES: u64 = 256 << 20;
const MOST_PROBLEM_CHARACTERS: usize = 2000;
const LFS_POINTER: &str = "version https://git-lfs";

/// The problem may quote a file or a server, so it is made safe to show.
pub(crate) fn fault(path: &Path, problem: impl Display) -> Error {
    let problem: String = problem.to_string().chars().take(MOST_PROBLEM_CHARACTERS).collect();
    Error::file(path, printable(&problem))
}

/// A broken link counts, so that an error names it.
pub(crate) fn is_present(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}

pub(crate) fn read_text(path: &Path) -> Result<String> {
    let failed = |error| fault(path, format!("cannot read it: {error}"));
    // Asked first, because opening a pipe waits for a writer.
    let metadata = fs::metadata(path).map_err(failed)?;
    if !metadata.is_file() {
        return Err(fault(path, "this is not a regular file"));
    }
    if metadata.len() > MOST_BYTES {
        return Err(fault(
            path,
            format!("it has {} bytes, but at most {MOST_BYTES} are read", metadata.len()),
        ));
    }
    let text = decode(&fs::read(path).map_err(failed)?).into_owned();
    if text.starts_with(LFS_POINTER) {
        return Err(fault(path, "this is a Git LFS pointer; `git lfs pull` fetches the file itself"));
    }
    Ok(text)
}

pub(crate) fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    serde_json::from_str(&read_text(path)?).map_err(|error| {
        let problem = if error.is_eof() { "the file is cut short" } else { "the JSON is damaged" };
        fault(path, format!("{problem}: {error}"))
    })
}
