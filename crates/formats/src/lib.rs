//! The files that `wgsparse` reads and writes: checkpoints, tensors and sparse matrices.

#![forbid(unsafe_code)]
// These macros panic when the stream is closed.
#![cfg_attr(not(test), deny(clippy::print_stderr, clippy::print_stdout))]

pub mod checkpoint;
#[cfg(feature = "files")]
pub mod files;
pub mod text;
