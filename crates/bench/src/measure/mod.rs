//! Checks and times the operators.

pub mod accuracy;
mod coarse_clock;
mod coverage;
pub mod footprint;
mod peaks;
pub mod results;
pub mod runner;
pub mod sampler;
pub mod selection;
pub mod statistics;
pub mod subject;
pub mod suite;
pub mod thinning;
mod timestamps;
#[cfg(feature = "run")]
pub mod tuner;
