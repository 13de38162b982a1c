//! Whole language models: a checkpoint's decoder on the GPU, from token ids to logits and to the next token.
//!
//! `docs/models.md` lists the families and their limits.
//!
//! ```
//! # mod wgsparse { pub use {wgsparse_gpu::*, wgsparse_model as model, wgsparse_ops::sample}; }
//! use wgsparse::model::{Model, Options};
//! use wgsparse::sample::Sampling;
//! use wgsparse::{Context, ContextOptions};
//! # let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/data/models/mixtral");
//!
//! let context = Context::new(&ContextOptions::with_software_fallback())?;
//! let mut model = Model::open(&context, path, &Options::default())?;
//! let next: Vec<u32> = model.generate(&[1, 15, 43], Sampling::default(), 4)?.collect::<Result<_, _>>()?;
//! assert_eq!(next.len(), 4);
//! # Ok::<(), wgsparse::Error>(())
//! ```

#![forbid(unsafe_code)]
#![warn(missing_docs)]
#![deny(clippy::print_stderr, clippy::print_stdout)]

mod decoder;
mod generation;
mod last_chunk;
mod model;
mod operators;
mod options;
mod read;
#[cfg(feature = "text")]
pub mod text;
mod upload;
mod weights;

pub use generation::Generation;
pub use last_chunk::LastChunk;
pub use model::Model;
pub use options::Options;
pub use weights::{Architecture, Layer, Projection, Weights};
#[cfg(feature = "hub")]
pub use wgsparse_text::hub;

/// The crate `wgsparse` depends on this one, so its public API is taken from the crates that it re-exports.
/// Nothing here may use an item that those hide from the documentation.
mod api {
    pub use wgsparse_formats::checkpoint::Checkpoint;
    pub use wgsparse_gpu::{
        AnyTensor, Context, DType, Download, Error, HostTensor, HostWeights, Memory, Op, Operator, Plan,
        PreparedCall, Result, Sequence, Tensor, WeightTensor,
    };
    pub use wgsparse_ops::{attention, decode_attention, embedding, linear, moe, rope, sample};
}
