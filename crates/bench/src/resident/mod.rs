//! Operators' tensors placed on the GPU, as `run`, the suites and the tests all need them.

pub mod attention;
pub mod ffn;
pub mod moe;
mod placed;

pub use placed::{Placed, Sources};

use wgsparse_gpu::{Context, DType, HostTensor, HostWeights, Result, Tensor, TensorSpec, WeightTensor};

/// Where tensors go. Tests put guard regions around them.
pub trait Memory {
    fn input(&mut self, name: &str, source: &HostTensor) -> Result<Tensor>;
    fn output(&mut self, name: &str, dtype: DType, shape: &[usize]) -> Result<Tensor>;
}

/// Where weights of any format go.
pub trait WeightMemory: Memory {
    fn weights(&mut self, spec: &TensorSpec, source: &HostWeights) -> Result<WeightTensor>;
}

impl Memory for &Context {
    fn input(&mut self, name: &str, source: &HostTensor) -> Result<Tensor> {
        self.upload(source).map_err(|error| error.naming(name))
    }

    fn output(&mut self, name: &str, dtype: DType, shape: &[usize]) -> Result<Tensor> {
        self.zeros(dtype, shape).map_err(|error| error.naming(name))
    }
}

impl WeightMemory for &Context {
    fn weights(&mut self, spec: &TensorSpec, source: &HostWeights) -> Result<WeightTensor> {
        self.upload_weights(source, spec.dtype).map_err(|error| error.naming(spec.name))
    }
}

#[cfg(test)]
impl Memory for wgsparse_testing::Guards {
    fn input(&mut self, _: &str, source: &HostTensor) -> Result<Tensor> {
        Ok(wgsparse_testing::Guards::input(self, source))
    }

    fn output(&mut self, _: &str, dtype: DType, shape: &[usize]) -> Result<Tensor> {
        Ok(wgsparse_testing::Guards::output(self, dtype, shape))
    }
}

#[cfg(test)]
impl WeightMemory for wgsparse_testing::Guards {
    fn weights(&mut self, spec: &TensorSpec, source: &HostWeights) -> Result<WeightTensor> {
        Ok(wgsparse_testing::Guards::weights(self, source, spec.dtype))
    }
}
