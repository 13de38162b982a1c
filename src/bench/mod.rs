//! Checks and times the operators.

pub mod results;
pub mod statistics;
