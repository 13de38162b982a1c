//! A signal that ends the process removes the unfinished file first.

use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::iterator::Signals;
use std::sync::Once;
use std::{fs, thread};

use super::UNFINISHED;
use wgsparse_gpu::lock;

pub fn watch() {
    static STARTED: Once = Once::new();
    STARTED.call_once(|| {
        let (watching, is_watching) = std::sync::mpsc::channel::<()>();
        // The thread takes the signals itself, so that they still end the process if it cannot start.
        let _ = thread::Builder::new().spawn(move || {
            let signals = Signals::new(fatal());
            drop(watching);
            if let Some(signal) = signals.ok().and_then(|mut signals| signals.forever().next()) {
                let unfinished = lock(&UNFINISHED);
                let _ = fs::remove_file(&*unfinished);
                let _ = signal_hook::low_level::emulate_default_handler(signal);
            }
        });
        let _ = is_watching.recv();
    });
}

/// A signal that the parent has us ignore, as `nohup` does, must stay ignored. Only Linux says which those are.
fn fatal() -> impl Iterator<Item = i32> {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask =
        status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    let ignored = mask.unwrap_or(1 << (SIGHUP - 1) | 1 << (SIGQUIT - 1));
    [SIGHUP, SIGINT, SIGQUIT, SIGTERM].into_iter().filter(move |signal| ignored >> (signal - 1) & 1 == 0)
}
