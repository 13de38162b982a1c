//! `wgsparse._native`: the operators of `wgsparse run` by their names, tensors, devices and whole models.
//!
//! Nothing here knows one operator from another, nor any array type: the Python side hands over bytes.

#![forbid(unsafe_code)]

mod arguments;
mod boundary;
mod call;
mod device;
mod gpu;
mod kept;
mod model;
mod operator;
mod submitter;
mod tensor;

#[pyo3::pymodule]
mod _native {
    use pyo3::prelude::*;
    use std::ffi::OsString;

    #[pymodule_export]
    use crate::{
        boundary::note_fork,
        device::{Device, adapters},
        model::{Generation, Model},
        operator::{Operation, operators},
        tensor::Tensor,
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    /// Runs the `wgsparse` command, and gives its exit code.
    #[pyfunction]
    fn command(py: Python, arguments: Vec<OsString>) -> PyResult<u8> {
        crate::boundary::work(py, || Ok(wgsparse::cli::main(arguments)))
    }
}
