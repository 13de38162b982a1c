//! Checks and times the operators.

mod coverage;
pub mod footprint;
mod gate;
mod peaks;
pub mod results;
pub mod runner;
pub mod sampler;
pub mod selection;
pub mod statistics;
pub mod suite;
pub mod suites;
#[cfg(test)]
mod tests;
pub mod tuner;

use indicatif::{ProgressBar, ProgressStyle};

/// A bar on stderr, drawn only on a terminal.
fn progress_bar(steps: usize) -> ProgressBar {
    let style = ProgressStyle::with_template("{bar:24} {pos}/{len} {elapsed} {wide_msg}");
    ProgressBar::new(steps as u64).with_style(style.expect("the template is valid"))
}
