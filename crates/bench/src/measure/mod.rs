//! Checks and times the operators.

mod coarse_clock;
mod coverage;
pub mod footprint;
mod gate;
mod peaks;
pub mod results;
pub mod runner;
pub mod sampler;
pub mod selection;
pub mod statistics;
pub mod subject;
pub mod suite;
#[cfg(test)]
mod tests;
mod timestamps;
#[cfg(feature = "run")]
pub mod tuner;
