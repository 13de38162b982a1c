//! The SwiGLU feed-forward block `y = (silu(x·w_gateᵀ) ⊙ x·w_upᵀ)·w_downᵀ`, with its gradients:
//! [`SparseFfn`], in which each token uses a few groups of neurons, and [`DenseFfn`].
//!
//! ```
//! use wgsparse::ffn::{Indices, SparseFfn, SparseFfnConfig, SparseFfnTensors, Weights};
//! use wgsparse::{Context, ContextOptions, DType, HostTensor};
//!
//! let context = Context::new(&ContextOptions::with_software_fallback())?;
//! let (tokens, d, f) = (10, 16, 512);
//! let random = |shape: &[usize], seed| context.upload(&HostTensor::random(DType::F16, shape, seed, 0.5)?);
//! let weights = Weights { gate: &random(&[f, d], 1)?, up: &random(&[f, d], 2)?, down: &random(&[d, f], 3)? };
//!
//! // By default a token uses 8 groups of 32 neurons.
//! let ffn = SparseFfn::new(&context, &SparseFfnConfig::new(DType::F16, tokens, d, f))?;
//! let tensors = SparseFfnTensors {
//!     x: &random(&[tokens, d], 0)?,
//!     weights,
//!     bias: None,
//!     indices: Indices::Select(&context.zeros(DType::I32, &[tokens, 8])?),
//!     y: &context.zeros(DType::F16, &[tokens, d])?,
//!     load: &context.zeros(DType::I32, &[f / 32])?,
//!     balance: None,
//!     activations: None,
//! };
//! context.submit(|encoder| ffn.record(encoder, &tensors))?;
//! assert_eq!(context.download(tensors.load)?.to_i32().iter().sum::<i32>(), 80);
//! # Ok::<(), wgsparse::Error>(())
//! ```
//!
//! To train, set `backward` in the configuration, let the forward call save its `activations`,
//! and give those to `record_backward`.

mod block;
mod dense;
mod selection;
mod sparse;
mod specs;

pub use dense::{DenseFfn, DenseFfnConfig, DenseFfnGradients, DenseFfnKernels, DenseFfnTensors};
pub use sparse::{
    Balance, Indices, SparseFfn, SparseFfnConfig, SparseFfnGradients, SparseFfnKernels, SparseFfnTensors,
    check_indices,
};

pub use crate::parts::swiglu::Weights;
