//! The operators of `wgsparse`, one a module. Each implements [`Operator`](wgsparse_gpu::Operator).

#![forbid(unsafe_code)]
#![warn(missing_docs)]

pub mod attention;
pub mod blocksparse;
pub mod copy;
pub mod csr;
pub mod decode_attention;
pub mod dense;
pub mod embedding;
pub mod ffn;
pub mod gelu_sparse;
pub mod grouped_gemm;
pub mod linear;
pub mod moe;
#[doc(hidden)]
pub mod parts;
pub mod rope;
pub mod sample;
pub mod sigma_schedule;
