//! Operators' tensors placed on the GPU, as `run`, the suites and the tests all need them.

pub mod ffn;
pub mod moe;

use crate::{Context, DType, Error, HostTensor, Result, Tensor};

/// Where tensors go. Tests put guard regions around them.
pub trait Memory {
    fn input(&mut self, name: &str, source: &HostTensor) -> Result<Tensor>;
    fn output(&mut self, name: &str, dtype: DType, shape: &[usize]) -> Result<Tensor>;
}

impl Memory for &Context {
    fn input(&mut self, name: &str, source: &HostTensor) -> Result<Tensor> {
        self.upload(source).map_err(|error| naming(name, error))
    }

    fn output(&mut self, name: &str, dtype: DType, shape: &[usize]) -> Result<Tensor> {
        self.zeros(dtype, shape).map_err(|error| naming(name, error))
    }
}

/// Adds the tensor's name to an error about its size.
fn naming(name: &str, error: Error) -> Error {
    match error {
        Error::OutOfMemory(cause) => Error::OutOfMemory(format!("tensor `{name}`: {cause}")),
        Error::Unsupported(cause) => Error::Unsupported(format!("tensor `{name}`: {cause}")),
        other => other,
    }
}

#[cfg(test)]
impl Memory for crate::testing::Guards {
    fn input(&mut self, _: &str, source: &HostTensor) -> Result<Tensor> {
        Ok(crate::testing::Guards::input(self, source))
    }

    fn output(&mut self, _: &str, dtype: DType, shape: &[usize]) -> Result<Tensor> {
        Ok(crate::testing::Guards::output(self, dtype, shape))
    }
}
