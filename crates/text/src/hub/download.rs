//! Fetching files into the cache. A file gets its name only when its size, and its SHA-256 if it has one, are right.

use ring::digest::{Context, SHA256};
use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::path::Path;
use wgsparse_gpu::{Error, Result};

use super::cache::{Cache, Revision, write};
use super::client::{Client, Remote};
use crate::files::fault;

const BUFFER_BYTES: usize = 1 << 18;
const SHA256_DIGITS: usize = 64;

pub(super) struct Progress<'a> {
    report: &'a dyn Fn(u64, u64),
    /// The bytes of the finished files.
    done: u64,
    total: u64,
}

impl<'a> Progress<'a> {
    pub fn new(report: &'a dyn Fn(u64, u64)) -> Self {
        Self { report, done: 0, total: 0 }
    }
}

/// Fetches those of `files` that the snapshot lacks, in order.
pub(super) fn all(
    client: &Client,
    cache: &Cache,
    revision: &Revision,
    files: &[String],
    progress: &mut Progress,
) -> Result<()> {
    let mut missing = Vec::new();
    for file in files.iter().filter(|file| !cache.snapshot(revision).join(file).is_file()) {
        let url = client.url(revision, file);
        let remote = client.describe(&url).map_err(|failure| failed(&url, failure))?;
        progress.total = progress.total.saturating_add(remote.bytes);
        missing.push((file, url, remote));
    }
    for (file, url, remote) in missing {
        let report = |bytes| (progress.report)(progress.done + bytes, progress.total);
        report(0);
        let (blob, _lock) = (cache.blob(&remote.etag), cache.lock(&remote.etag)?);
        if !fs::metadata(&blob).is_ok_and(|metadata| metadata.len() == remote.bytes) {
            fetch(client, &url, &remote, &blob, &report)?;
        }
        cache.link(revision, file, &remote.etag)?;
        report(remote.bytes);
        progress.done += remote.bytes;
    }
    Ok(())
}

fn failed(url: &str, problem: impl Display) -> Error {
    fault(Path::new(url), format!("the download failed: {problem}"))
}

fn fetch(client: &Client, url: &str, remote: &Remote, blob: &Path, report: &dyn Fn(u64)) -> Result<()> {
    let path = blob.with_added_extension("incomplete");
    let file =
        write(&path, || File::options().read(true).write(true).create(true).truncate(false).open(&path))?;
    let mut draft = Draft { file, bytes: 0, hash: Context::new(&SHA256) };
    write(&path, || draft.take_up(remote.bytes, report))?;
    // Long transfers often break, so one is resumed for as long as that gets further.
    while draft.bytes < remote.bytes {
        let before = draft.bytes;
        let (start, body) = client.contents(url, before).map_err(|failure| failed(url, failure))?;
        if start != before {
            write(&path, || draft.clear())?;
        }
        let broken = write(&path, || draft.append(body.take(remote.bytes - start), report))?;
        if draft.bytes <= before {
            let reason = broken.map(|error| format!(" ({error})")).unwrap_or_default();
            let problem = format!("it broke off at {} of {} bytes{reason}", draft.bytes, remote.bytes);
            return Err(failed(url, format!("{problem}; the next try continues there")));
        }
    }
    let Draft { file, hash, .. } = draft;
    write(&path, move || file.sync_all())?;
    let hash: String = hash.finish().as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
    if remote.etag.len() == SHA256_DIGITS && !hash.eq_ignore_ascii_case(&remote.etag) {
        write(&path, || fs::remove_file(&path))?;
        return Err(failed(url, "the file arrived damaged, with another SHA-256 than the hub gives"));
    }
    write(blob, || fs::rename(&path, blob))
}

/// An incomplete file.
struct Draft {
    file: File,
    bytes: u64,
    hash: Context,
}

impl Draft {
    /// Reads what an earlier try has left.
    fn take_up(&mut self, most_bytes: u64, report: &dyn Fn(u64)) -> io::Result<()> {
        if self.file.metadata()?.len() > most_bytes {
            return self.clear();
        }
        let mut buffer = vec![0; BUFFER_BYTES];
        while let count @ 1.. = self.file.read(&mut buffer)? {
            self.count(&buffer[..count], report);
        }
        Ok(())
    }

    fn clear(&mut self) -> io::Result<()> {
        (self.bytes, self.hash) = (0, Context::new(&SHA256));
        self.file.set_len(0).and_then(|()| self.file.rewind())
    }

    /// The outer error is the disk's, and the inner one the network's.
    fn append(&mut self, mut body: impl Read, report: &dyn Fn(u64)) -> io::Result<Option<io::Error>> {
        let mut buffer = vec![0; BUFFER_BYTES];
        loop {
            let count = match body.read(&mut buffer) {
                Ok(count @ 1..) => count,
                end => return Ok(end.err()),
            };
            self.file.write_all(&buffer[..count])?;
            self.count(&buffer[..count], report);
        }
    }

    fn count(&mut self, bytes: &[u8], report: &dyn Fn(u64)) {
        self.hash.update(bytes);
        self.bytes += bytes.len() as u64;
        report(self.bytes);
    }
}
