//! Ctrl-C. While tokens come, it ends the text after the next one. At any other time, and when it is pressed again, it
//! ends the program as usual: nothing is then half written.

use signal_hook::consts::SIGINT;
use signal_hook::flag;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use wgsparse_gpu::{Error, Result};

/// The flag says whether Ctrl-C ends the program. Ctrl-C itself sets it.
pub struct Interrupt(Arc<AtomicBool>);

impl Interrupt {
    pub fn install() -> Result<Self> {
        let is_fatal = Arc::new(AtomicBool::new(true));
        flag::register_conditional_default(SIGINT, Arc::clone(&is_fatal))
            .and_then(|_| flag::register(SIGINT, Arc::clone(&is_fatal)))
            .map_err(|error| Error::unsupported(format!("Ctrl-C cannot be handled: {error}")))?;
        Ok(Self(is_fatal))
    }

    /// Runs `work`, which can ask whether Ctrl-C has been pressed.
    pub fn catching<T>(&self, work: impl FnOnce(&dyn Fn() -> bool) -> T) -> T {
        self.0.store(false, Ordering::SeqCst);
        let result = work(&|| self.0.load(Ordering::SeqCst));
        self.0.store(true, Ordering::SeqCst);
        result
    }
}
