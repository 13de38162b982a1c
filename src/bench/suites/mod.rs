//! The suites, one file each.

mod gelu_sparse;

use super::suite::Suite;

pub const SUITES: &[Suite] = &[gelu_sparse::SUITE];
