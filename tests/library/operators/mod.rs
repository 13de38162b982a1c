//! Each operator against its reference, called by the names of its tensors.

mod attention;
mod blocksparse;
mod copy;
mod csr;
mod dense;
mod embedding;
mod ffn;
mod gelu_sparse;
mod grouped_gemm;
mod linear;
mod long_sums;
mod loop_budget;
mod moe;
mod rope;
mod sample;
mod sigma_schedule;
