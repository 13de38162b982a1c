//! The suites, one file each.

use super::suite::Suite;

pub const SUITES: &[Suite] = &[];
