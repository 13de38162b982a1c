//! Writes a file whole or not at all.

mod collisions;
mod patient;
mod target;

use atomic_write_file::AtomicWriteFile;
use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

pub use patient::Patient;
pub use target::{is_same_file, is_stdout, is_stream};

use wgsparse_gpu::{Error, Result};

use collisions::Taken;
use target::{directory_of, resolve};

/// Fills a temporary file beside `path`, then renames it, so a failure leaves `path` as it was.
///
/// A symbolic link is followed and stays a link. A device or a pipe is written in place.
pub fn write_atomically(
    path: &Path,
    write: impl FnOnce(&mut Patient<&File>) -> io::Result<()>,
) -> Result<()> {
    let attempt = || {
        let Some(target) = resolve(path)? else { return write(&mut Patient(&open_stream(path)?)) };
        let file = replacement(&target)?;
        write(&mut Patient(file.as_file()))?;
        file.commit()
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

/// Fails if an output could not be written, or would replace an input, another output or a part of a model.
/// Every command asks before it works.
pub fn check_outputs(
    outputs: impl IntoIterator<Item: AsRef<Path>>,
    inputs: impl IntoIterator<Item: AsRef<Path>>,
) -> Result<()> {
    let (outputs, inputs): (Vec<_>, Vec<_>) = (outputs.into_iter().collect(), inputs.into_iter().collect());
    let mut taken = Taken::by(inputs.iter().map(AsRef::as_ref));
    for output in outputs.iter().map(AsRef::as_ref) {
        taken.add_output(output)?;
        // A pipe is not tried: opening and closing it would end its reader's input.
        let trial = resolve(output).and_then(|target| target.as_deref().map(replacement).transpose());
        trial.map_err(|error| cannot_write(output, error))?;
    }
    Ok(())
}

/// Runs `update`, which reads and rewrites `path`, while no other process does the same.
pub fn update_exclusively(path: &Path, update: impl FnOnce() -> Result<()>) -> Result<()> {
    let Some(target) = resolve(path).map_err(|error| cannot_write(path, error))? else {
        return update();
    };
    let locked = |file: io::Result<File>| file.and_then(|file| file.lock().map(|()| file));
    // The file itself is replaced, and its lock with it. Windows and NFS cannot lock a directory.
    let _lock = locked(File::open(directory_of(&target)))
        .or_else(|_| locked(File::create(target.with_added_extension("lock"))))
        .map_err(|error| Error::file(path, format!("cannot lock: {error}")))?;
    update()
}

pub fn make_directory(path: &Path) -> Result<()> {
    std::fs::create_dir_all(path)
        .map_err(|error| Error::file(path, format!("cannot make the directory: {error}")))
}

fn cannot_write(path: &Path, error: io::Error) -> Error {
    Error::file(path, format!("cannot write: {error}"))
}

fn replacement(target: &Path) -> io::Result<AtomicWriteFile> {
    // A rename would replace even a file that is protected against writing.
    if target.exists() {
        File::options().write(true).open(target)?;
    }
    AtomicWriteFile::open(target)
}

fn open_stream(path: &Path) -> io::Result<File> {
    #[cfg(unix)]
    if is_stdout(path) {
        // Opened anew, a redirected stdout would get a second position and overwrite itself.
        let descriptor = std::os::fd::AsFd::as_fd(&io::stdout()).try_clone_to_owned()?;
        Patient(io::stdout()).flush()?;
        return Ok(descriptor.into());
    }
    File::options().append(true).open(path)
}
