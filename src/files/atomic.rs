//! Writes a file whole or not at all.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use tempfile::NamedTempFile;

use crate::{Error, Result};

/// Fills a temporary file beside `path`, then renames it, so a failure leaves `path` as it was.
///
/// A symbolic link is followed and stays a link. A device or a pipe is written in place.
pub fn write_atomically(path: &Path, write: impl FnOnce(&mut File) -> io::Result<()>) -> Result<()> {
    let attempt = || match Target::of(path)? {
        Target::Stream => write(&mut open_stream(path)?),
        Target::File(target) => {
            let mut temporary = temporary_beside(&target)?;
            write(temporary.as_file_mut())?;
            temporary.as_file().sync_all()?;
            temporary.persist(target)?;
            Ok(())
        }
    };
    attempt().map_err(|error| cannot_write(path, error))
}

pub fn write_bytes(path: &Path, bytes: &[u8]) -> Result<()> {
    write_atomically(path, |file| file.write_all(bytes))
}

pub fn write_json(path: &Path, value: &impl serde::Serialize) -> Result<()> {
    let mut text = serde_json::to_vec(value).map_err(|error| Error::file(path, error))?;
    text.push(b'\n');
    write_bytes(path, &text)
}

/// Fails if `path` could not be written, so that no long work is done in vain.
pub fn check_writable(path: &Path) -> Result<()> {
    let attempt = || match Target::of(path)? {
        // Opening and closing a pipe would end its reader's input.
        Target::Stream => Ok(()),
        Target::File(target) => temporary_beside(&target).map(drop),
    };
    attempt().map_err(|error| cannot_write(path, error))
}

/// As [`check_writable`], and fails if writing `path` would destroy one of `inputs`.
pub fn check_writable_apart<'a>(path: &Path, inputs: impl IntoIterator<Item = &'a PathBuf>) -> Result<()> {
    let mut inputs = inputs.into_iter().filter_map(|input| input.canonicalize().ok());
    if path.is_file() && path.canonicalize().is_ok_and(|output| inputs.any(|input| input == output)) {
        return Err(Error::file(path, "this is an input too; write to another file"));
    }
    check_writable(path)
}

/// Whether a second write to `path` would follow the first instead of replacing it.
pub fn is_stream(path: &Path) -> bool {
    matches!(Target::of(path), Ok(Target::Stream))
}

fn cannot_write(path: &Path, error: io::Error) -> Error {
    Error::file(path, format!("cannot write: {error}"))
}

enum Target {
    /// A regular file, which need not exist yet, with links resolved.
    File(PathBuf),
    Stream,
}

impl Target {
    fn of(path: &Path) -> io::Result<Self> {
        match fs::metadata(path) {
            Ok(metadata) if metadata.is_dir() => return Err(io::ErrorKind::IsADirectory.into()),
            Ok(metadata) if !metadata.is_file() => return Ok(Target::Stream),
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            _ if path.to_string_lossy().ends_with(std::path::is_separator) => {
                return Err(io::ErrorKind::IsADirectory.into());
            }
            _ => {}
        }
        // `canonicalize` fails on a link to a file that is not there yet. A cycle failed above.
        let mut path = path.to_owned();
        loop {
            // An open descriptor, such as a redirected stdout: renaming would cut it off its file.
            if path.starts_with("/dev/fd") || path.starts_with("/proc") {
                return Ok(Target::Stream);
            }
            match fs::read_link(&path) {
                Ok(link) => path = directory_of(&path).join(link),
                Err(_) => return Ok(Target::File(path)),
            }
        }
    }
}

fn directory_of(path: &Path) -> &Path {
    let parent = path.parent().filter(|parent| *parent != Path::new(""));
    parent.unwrap_or(Path::new("."))
}

fn open_stream(path: &Path) -> io::Result<File> {
    #[cfg(unix)]
    if path == Path::new("/dev/stdout") {
        // Opened anew, a redirected stdout would get a second position and overwrite itself.
        let descriptor = std::os::fd::AsFd::as_fd(&io::stdout()).try_clone_to_owned()?;
        io::stdout().flush()?;
        return Ok(descriptor.into());
    }
    File::options().append(true).open(path)
}

/// Has the permissions of `target`, or those of any new file.
fn temporary_beside(target: &Path) -> io::Result<NamedTempFile> {
    let directory = directory_of(target);
    if !directory.is_dir() {
        let problem = format!("the directory {} does not exist", directory.display());
        return Err(io::Error::other(problem));
    }
    let temporary =
        tempfile::Builder::new().prefix(".wgsparse-").make_in(directory, |path| File::create_new(path))?;
    if target.exists() {
        // A rename would replace even a file that is protected against writing.
        let existing = File::options().write(true).open(target)?;
        let permissions = existing.metadata()?.permissions();
        temporary.as_file().set_permissions(permissions)?;
    }
    Ok(temporary)
}
