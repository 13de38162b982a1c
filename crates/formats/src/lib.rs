//! The files that `wgsparse` reads and writes: checkpoints, tensors and sparse matrices.

#![forbid(unsafe_code)]
// These macros panic when the stream is closed.
#![cfg_attr(not(test), deny(clippy::print_stderr, clippy::print_stdout))]

pub mod checkpoint;
#[cfg(feature = "files")]
mod container;
#[cfg(feature = "files")]
pub mod files;
mod gguf;
#[cfg(feature = "files")]
mod matrix;
#[cfg(feature = "files")]
mod numpy;
mod safetensors;
mod stored;
pub mod text;
