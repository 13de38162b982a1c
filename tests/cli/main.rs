//! Tests of the `wgsparse` command, as one binary so that it links once.

mod attention;
mod bench;
mod blocksparse;
mod checkpoints;
mod ci_jobs;
mod compare;
mod csr;
mod devices;
mod ffn;
mod gelu_sparse;
mod grouped_gemm;
mod idle_flags;
mod linear;
mod matrices;
mod models;
mod moe;
mod near_misses;
mod ordinary_input;
#[cfg(target_os = "linux")]
mod outputs;
mod released;
mod report;
mod score;
mod shaders;
mod sigma_schedule;
#[cfg(target_os = "linux")]
mod sizes;
mod support;
mod tune;
