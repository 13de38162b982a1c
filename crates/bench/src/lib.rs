//! Checks and times the operators of `wgsparse`, and reports on the results. This is no stable API.

#![forbid(unsafe_code)]
// These macros panic when the stream is closed.
#![cfg_attr(not(test), deny(clippy::print_stderr, clippy::print_stdout))]

pub mod harness;
pub mod measure;
pub mod report;

#[cfg(feature = "run")]
pub mod run;
pub mod score;
pub mod suites;
