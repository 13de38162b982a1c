//! Tests of the `wgsparse` command, as one binary so that it links once.

mod blocksparse;
mod compare;
mod csr;
mod devices;
mod gelu_sparse;
mod report;
mod sigma_schedule;
mod support;
