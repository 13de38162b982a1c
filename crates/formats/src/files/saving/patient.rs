//! Writes to a stream that another process has made non-blocking, as Node.js does with a pipe that it shares.

use std::io::{self, Seek, SeekFrom, Write};
use std::time::Duration;

const PAUSE: Duration = Duration::from_millis(2);

/// Waits where the stream is full, as a blocking one would.
pub struct Patient<W>(pub W);

fn patiently<T>(mut attempt: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    loop {
        match attempt() {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => std::thread::sleep(PAUSE),
            result => return result,
        }
    }
}

impl<W: Write> Write for Patient<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        patiently(|| self.0.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        patiently(|| self.0.flush())
    }
}

impl<W: Seek> Seek for Patient<W> {
    fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
        self.0.seek(position)
    }
}
