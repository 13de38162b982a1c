//! One repository in the cache.
//!
//! `blobs/ETAG` holds the contents, `snapshots/COMMIT/FILE` links to them, and `refs/main` names the commit. Only
//! `.wgsparse/COMMIT.json` is not Python's: it lists the repository's files, which shows that a snapshot is complete.

use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use wgsparse_gpu::Result;

use super::name::is_word;
use crate::files::{fault, read_json, read_text};

/// How deep the directories of a snapshot are searched.
const MOST_DEPTH: usize = 4;

#[derive(Deserialize, Serialize)]
pub(super) struct Revision {
    /// The present name, which differs from the given one if the repository was moved.
    pub repository: String,
    pub commit: String,
    pub files: BTreeSet<String>,
}

pub(super) struct Cache {
    root: PathBuf,
    locks: PathBuf,
}

impl Cache {
    pub fn new(cache: &Path, repository: &str) -> Self {
        let folder = format!("models--{}", repository.replace('/', "--"));
        Self { root: cache.join(&folder), locks: cache.join(".locks").join(folder) }
    }

    /// The cached revision, and whether its files are the hub's list or only those of the snapshot.
    pub fn current(&self) -> Option<(Revision, bool)> {
        let commit = read_text(&self.root.join("refs/main")).ok().filter(|commit| is_word(commit.trim()))?;
        if let Ok(revision) = read_json(&self.listing(commit.trim())) {
            return Some((revision, true));
        }
        let mut revision =
            Revision { repository: String::new(), commit: commit.trim().into(), files: BTreeSet::new() };
        list_files(&self.snapshot(&revision), "", &mut revision.files);
        Some((revision, false))
    }

    pub fn make_current(&self, revision: &Revision) -> Result<()> {
        let _lock = self.lock("main")?;
        replace(&self.listing(&revision.commit), &serde_json::json!(revision).to_string())?;
        replace(&self.root.join("refs/main"), &revision.commit)
    }

    pub fn snapshot(&self, revision: &Revision) -> PathBuf {
        self.root.join("snapshots").join(&revision.commit)
    }

    pub fn blob(&self, etag: &str) -> PathBuf {
        self.root.join("blobs").join(etag)
    }

    fn listing(&self, commit: &str) -> PathBuf {
        self.root.join(".wgsparse").join(format!("{commit}.json"))
    }

    /// Waits for other processes, Python's included. The lock ends with the file.
    pub fn lock(&self, etag: &str) -> Result<File> {
        let path = self.locks.join(format!("{etag}.lock"));
        write(&path, || File::create(&path).and_then(|file| file.lock().map(|()| file)))
    }

    pub fn link(&self, revision: &Revision, file: &str, etag: &str) -> Result<()> {
        let path = self.snapshot(revision).join(file);
        write(&path, || {
            // A link stays behind when its blob is deleted.
            if path.symlink_metadata().is_ok() {
                fs::remove_file(&path)?;
            }
            #[cfg(unix)]
            return std::os::unix::fs::symlink(
                format!("{}../blobs/{etag}", "../".repeat(file.split('/').count())),
                &path,
            );
            // On Windows, symbolic links need a privilege.
            #[cfg(not(unix))]
            return fs::hard_link(self.blob(etag), &path);
        })
    }
}

/// Makes the directory of `path`, and then runs what writes it.
pub(super) fn write<T>(path: &Path, work: impl FnOnce() -> io::Result<T>) -> Result<T> {
    let parent = path.parent().map_or(Ok(()), fs::create_dir_all);
    parent.and_then(|()| work()).map_err(|error| fault(path, format!("cannot write it: {error}")))
}

fn replace(path: &Path, text: &str) -> Result<()> {
    let draft = path.with_extension("incomplete");
    write(path, || fs::write(&draft, text).and_then(|()| fs::rename(&draft, path)))
}

fn list_files(directory: &Path, prefix: &str, files: &mut BTreeSet<String>) {
    for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
        let name = format!("{prefix}{}", entry.file_name().to_string_lossy());
        if !entry.path().is_dir() {
            files.insert(name);
        } else if prefix.matches('/').count() < MOST_DEPTH {
            list_files(&entry.path(), &format!("{name}/"), files);
        }
    }
}
