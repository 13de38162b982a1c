//! Sparse operators of today's models, as WGSL compute shaders.

#![deny(unsafe_code)]
#![warn(missing_docs)]
// The command uses internals that the library alone does not.
#![cfg_attr(not(feature = "cli"), allow(dead_code, unused_imports))]

mod dtype;
mod error;
mod gpu;
mod host;
mod ops;
mod random;
mod shape;
mod sparsity;

#[cfg(any(test, feature = "cli"))]
mod reference;
#[cfg(any(test, feature = "cli"))]
mod resident;
#[cfg(test)]
mod testing;

#[cfg(feature = "cli")]
mod bench;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
#[cfg(feature = "cli")]
mod devices;
#[cfg(feature = "cli")]
mod files;
#[cfg(feature = "cli")]
mod report;
#[cfg(feature = "cli")]
mod run;

pub use dtype::DType;
pub use error::{Error, Result};
pub use gpu::{Context, ContextOptions, KernelPlan, Plan, Tensor, Tier};
pub use host::HostTensor;
pub use ops::*;
pub use wgpu;
