//! What several operators are built from.

pub(crate) mod gemm;
pub(crate) mod groups;
pub(crate) mod routing;
pub mod sparsity;
pub(crate) mod swiglu;
pub(crate) mod team;

pub use swiglu::partial_dtype;
