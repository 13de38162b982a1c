//! What a path names, however it is spelled.

use std::path::{Path, PathBuf};
use std::{fs, io};

/// The regular file that a write to `path` makes or replaces, with links resolved. A stream has none.
pub fn resolve(path: &Path) -> io::Result<Option<PathBuf>> {
    if path.is_dir() || path.to_string_lossy().ends_with(std::path::is_separator) {
        return Err(io::ErrorKind::IsADirectory.into());
    }
    match fs::metadata(path) {
        Ok(metadata) if !metadata.is_file() => return Ok(None),
        Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
        _ => {}
    }
    // `canonicalize` fails on a link to a file that is not there yet. A cycle failed above.
    let mut file = path.to_owned();
    loop {
        // An open descriptor, such as a redirected stdout: renaming would cut it off its file.
        if file.starts_with("/dev/fd") || file.starts_with("/proc") {
            return Ok(None);
        }
        let Ok(link) = fs::read_link(&file) else { break };
        file = directory_of(&file).join(link);
    }
    let directory = directory_of(&file);
    let absent = |_| io::Error::other(format!("the directory {} does not exist", directory.display()));
    let planned = directory.canonicalize().map_err(absent)?.join(file.file_name().unwrap_or_default());
    Ok(Some(file.canonicalize().unwrap_or(planned)))
}

pub fn directory_of(path: &Path) -> &Path {
    let parent = path.parent().filter(|parent| *parent != Path::new(""));
    parent.unwrap_or(Path::new("."))
}

/// Whether a second write to `path` would follow the first instead of replacing it.
pub fn is_stream(path: &Path) -> bool {
    matches!(resolve(path), Ok(None))
}

pub fn is_stdout(path: &Path) -> bool {
    is_same_file(path, Path::new("/dev/stdout"))
}

pub fn is_same_file(first: &Path, second: &Path) -> bool {
    Identity::of(first).is_some_and(|first| Some(first) == Identity::of(second))
}

#[derive(PartialEq, Eq, Hash)]
pub enum Identity {
    #[cfg(unix)]
    Node([u64; 2]),
    Path(PathBuf),
}

impl Identity {
    /// Sees through links, also where the file is yet to be made. It opens nothing, since a pipe would wait.
    pub fn of(path: &Path) -> Option<Self> {
        #[cfg(unix)]
        if let Ok(metadata) = fs::metadata(path) {
            use std::os::unix::fs::MetadataExt;
            return Some(Self::Node([metadata.dev(), metadata.ino()]));
        }
        resolve(path).ok().flatten().map(Self::Path)
    }
}
