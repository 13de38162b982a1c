//! Sparse operators of today's models, as WGSL compute shaders for any GPU that [wgpu] reaches.
//!
//! | module | operators |
//! |---|---|
//! | [`grouped_gemm`], [`moe`] | one product for each expert, and a whole mixture-of-experts layer |
//! | [`linear`] | a linear layer with plain or quantized weights |
//! | [`blocksparse`], [`csr`], [`dense`] | products and softmax, the sparse ones with gradients |
//! | [`attention`] | fused attention under a mask, from training to decoding |
//! | [`ffn`] | a group-sparse SwiGLU block and a dense one, with gradients |
//! | [`gelu_sparse`] | the sparse GELU gate of Gemma 3n |
//! | [`sigma_schedule`] | a bit-exact diffusion schedule |
//! | [`embedding`], [`rope`], [`sample`] | the rest of a decoder: its embedding, RoPE with the cache's write, and the choice of a token |
//! | [`copy`] | a copy between tensors |
//!
//! Each module has a running example, and all read alike. A [`Context`] opens a device or borrows yours.
//! An operator's `new` plans and compiles it for a configuration, and `inspect` gives its [`Plan`] without
//! building anything. `record` then adds a call on [`Tensor`]s to your encoder; it never submits, waits,
//! reads back or compiles. `prepare` validates such a call once, for a [`PreparedCall`] that is cheap to repeat.
//!
//! All of that is [`Op`]'s, and works as well for an [`operator`] of your own. A [`Sequence`] holds the calls of a
//! whole model, and [`Named`] gives a call its tensors by their names.
//!
//! On wasm32 the crate runs on WebGPU. Nothing may block there, so use the `_async` forms of the calls that open,
//! build, wait and download.
//!
//! The default feature `cli` is the `wgsparse` command. A library user turns it off, and may turn on
//! `checkpoint`, whose module of that name reads published models, and `reference`, which checks operators. `model` adds the
//! module that runs a whole language model, `text` its tokenizer and chat template, and `hub` its download.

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
#[cfg(not(target_family = "wasm"))]
pub use wgsparse_gpu::Download;
pub use wgsparse_gpu::{
    AnyTensor, Context, ContextOptions, DType, Dispatch, Error, HostTensor, HostWeights, KernelPlan, Named,
    Op, Plan, PreparedCall, Result, Sequence, Tensor, TensorSpec, Tier, WeightFormat, WeightTensor,
};
#[cfg(feature = "model")]
pub use wgsparse_model as model;
pub use wgsparse_ops::*;

/// The causes that an [`Error`] carries, for a program that handles it.
pub mod error {
    pub use wgsparse_gpu::{Explained, Limit, Memory, Obstacle, Shortage, TensorFault};
}

/// What an operator of your own is written with. `examples/decoder/rms_norm.rs` is a whole one.
pub mod operator {
    pub use wgsparse_gpu::{
        Arguments, Call, Differentiable, Field, Kernel, Launch, Number, Operator, Planner, Scratch, Shader,
        Specs, Word, row_segments, tensors,
    };
}

/// Checks an operator as ours are checked: by names, between guard regions, against exact values and bounds.
#[cfg(feature = "reference")]
pub mod reference {
    pub use wgsparse_reference::{
        Accuracy, Allocator, Bound, Exact, Expected, Failure, Guards, Placed, Sources, Verdict, WithGradients,
    };
}
