//! Files under construction, which neither an error nor an interruption leaves behind.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use super::target::directory_of;
use wgsparse_gpu::lock;

/// Held while a file is made, renamed or removed, and from a signal until the process has ended.
static UNFINISHED: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

pub struct Temporary {
    pub file: File,
    path: PathBuf,
}

impl Temporary {
    /// Has the permissions of `target`, or those of any new file.
    pub fn beside(target: &Path) -> io::Result<Self> {
        let directory = directory_of(target);
        if !directory.is_dir() {
            let problem = format!("the directory {} does not exist", directory.display());
            return Err(io::Error::other(problem));
        }
        #[cfg(unix)]
        signals::watch();
        let temporary = {
            let mut unfinished = lock(&UNFINISHED);
            let made = tempfile::Builder::new()
                .prefix(".wgsparse-")
                .make_in(directory, |path| File::create_new(path))?;
            let (file, path) = made.keep()?;
            unfinished.push(path.clone());
            Self { file, path }
        };
        if target.exists() {
            // A rename would replace even a file that is protected against writing.
            let existing = File::options().write(true).open(target)?;
            temporary.file.set_permissions(existing.metadata()?.permissions())?;
        }
        Ok(temporary)
    }

    pub fn rename_to(self, target: &Path) -> io::Result<()> {
        self.file.sync_all()?;
        let _unfinished = lock(&UNFINISHED);
        fs::rename(&self.path, target)
    }
}

impl Drop for Temporary {
    fn drop(&mut self) {
        let mut unfinished = lock(&UNFINISHED);
        // After a rename there is nothing to remove.
        let _ = fs::remove_file(&self.path);
        unfinished.retain(|path| *path != self.path);
    }
}

#[cfg(unix)]
mod signals {
    use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
    use signal_hook::iterator::Signals;
    use std::sync::{Once, mpsc};

    use super::{UNFINISHED, fs, lock};

    /// From now on, a signal that ends the process removes the unfinished files first.
    pub fn watch() {
        static STARTED: Once = Once::new();
        STARTED.call_once(|| {
            // The thread takes the signals itself, so that they still end the process if it cannot start.
            let (watching, is_watching) = mpsc::channel::<()>();
            let _ = std::thread::Builder::new().spawn(move || {
                let signals = Signals::new(fatal());
                drop(watching);
                if let Some(signal) = signals.ok().and_then(|mut signals| signals.forever().next()) {
                    let unfinished = lock(&UNFINISHED);
                    unfinished.iter().for_each(|path| drop(fs::remove_file(path)));
                    let _ = signal_hook::low_level::emulate_default_handler(signal);
                }
            });
            let _ = is_watching.recv();
        });
    }

    /// A signal that the parent has us ignore, as `nohup` does, must stay ignored.
    fn fatal() -> Vec<i32> {
        let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
        let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
        match mask.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok()) {
            Some(ignored) => [SIGHUP, SIGINT, SIGQUIT, SIGTERM]
                .into_iter()
                .filter(|signal| ignored >> (signal - 1) & 1 == 0)
                .collect(),
            None => vec![SIGINT, SIGTERM],
        }
    }
}
