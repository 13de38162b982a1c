//! Sparse operators of today's models, as WGSL compute shaders for any GPU that [wgpu] reaches.
//!
//! | module | operators |
//! |---|---|
//! | [`grouped_gemm`], [`moe`] | one product for each expert, and a whole mixture-of-experts layer |
//! | [`blocksparse`], [`csr`], [`dense`] | products and softmax, the sparse ones with gradients |
//! | [`attention`] | fused attention under a mask, from training to decoding |
//! | [`ffn`] | a group-sparse SwiGLU block and a dense one, with gradients |
//! | [`gelu_sparse`] | the sparse GELU gate of Gemma 3n |
//! | [`sigma_schedule`] | a bit-exact diffusion schedule |
//!
//! Each module has a running example, and all read alike. A [`Context`] opens a device or borrows yours.
//! An operator's `new` plans and compiles it for a configuration, and `inspect` gives its [`Plan`] without
//! building anything. `record` then adds a call on [`Tensor`]s to your encoder; it never submits, waits,
//! reads back or compiles. `prepare` validates such a call once, for a [`PreparedCall`] that is cheap to repeat.
//!
//! On wasm32 the crate runs on WebGPU. Nothing may block there, so use the `_async` forms of the calls that open,
//! build, wait and download.
//!
//! The default feature `cli` is the `wgsparse` command. A library user turns it off, and may turn on
//! `checkpoint`, whose module of that name loads MoE layers of published models.

#![forbid(unsafe_code)]
#![warn(missing_docs)]
// These macros panic when the stream is closed.
#![cfg_attr(not(test), deny(clippy::print_stderr, clippy::print_stdout))]

#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;

pub use wgpu;
#[cfg(feature = "checkpoint")]
pub use wgsparse_formats::checkpoint;
pub use wgsparse_gpu::{
    Context, ContextOptions, DType, Error, HostTensor, HostWeights, KernelPlan, Plan, PreparedCall, Result,
    Tensor, TensorSpec, Tier, WeightFormat, WeightTensor,
};
pub use wgsparse_ops::*;
