//! The command's messages on stderr.

/// Like `eprintln!`, but a closed or full stderr costs only the message, not the work.
macro_rules! say {
    ($($argument:tt)*) => {{
        use std::io::Write as _;
        let _ = writeln!(std::io::stderr().lock(), $($argument)*);
    }};
}
pub(crate) use say;
