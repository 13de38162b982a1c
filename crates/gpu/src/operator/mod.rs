//! The operator interface.

pub(crate) mod spec;
