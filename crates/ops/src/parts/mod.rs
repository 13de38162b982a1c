//! What several operators are built from.

pub mod gemm;
pub(crate) mod groups;
pub(crate) mod long_sums;
pub(crate) mod matvec;
pub(crate) mod norm;
pub(crate) mod routing;
pub mod sparsity;
pub(crate) mod swiglu;
pub(crate) mod team;

/// Where a product has two loops to choose from, the choice that brings decisions of its own.
pub const THROUGH_SMEM: &str = "smem";
