//! What a path names, however it is spelled.

use std::path::{Path, PathBuf};
use std::{fs, io};

pub enum Target {
    /// A regular file, which need not exist yet, with links resolved.
    File(PathBuf),
    Stream,
}

impl Target {
    pub fn of(path: &Path) -> io::Result<Self> {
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

pub fn directory_of(path: &Path) -> &Path {
    let parent = path.parent().filter(|parent| *parent != Path::new(""));
    parent.unwrap_or(Path::new("."))
}

/// Whether a second write to `path` would follow the first instead of replacing it.
pub fn is_stream(path: &Path) -> bool {
    matches!(Target::of(path), Ok(Target::Stream))
}

pub fn is_stdout(path: &Path) -> bool {
    is_same_file(path, Path::new("/dev/stdout"))
}

/// Sees through links, also where the file is yet to be made.
pub fn is_same_file(first: &Path, second: &Path) -> bool {
    Identity::of(first).is_some_and(|identity| Some(identity) == Identity::of(second))
}

#[derive(PartialEq)]
enum Identity {
    #[cfg(unix)]
    Inode(u64, u64),
    Path(PathBuf),
}

impl Identity {
    fn of(path: &Path) -> Option<Self> {
        #[cfg(unix)]
        if let Ok(metadata) = fs::metadata(path) {
            use std::os::unix::fs::MetadataExt;
            return Some(Self::Inode(metadata.dev(), metadata.ino()));
        }
        let planned = || match Target::of(path).ok()? {
            Target::File(file) => Some(directory_of(&file).canonicalize().ok()?.join(file.file_name()?)),
            Target::Stream => None,
        };
        path.canonicalize().ok().or_else(planned).map(Self::Path)
    }
}
