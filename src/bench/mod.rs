//! Checks and times the operators.

pub mod results;
