//! One input of a call.

use wgsparse_gpu::host::shape::{Shaped, rows_and_cols};
use wgsparse_gpu::{DType, HostTensor, HostWeights, Result, TensorSpec, WeightFormat};

#[derive(Clone, Debug)]
pub enum Source {
    Tensor(HostTensor),
    /// Plain ones are rounded to the type that the operator takes.
    Weights(HostWeights),
    /// What a signature needs of a tensor whose elements the caller puts on the GPU, or has there already.
    Described {
        dtype: DType,
        format: WeightFormat,
        shape: Vec<usize>,
    },
}

impl Source {
    pub fn dtype(&self) -> DType {
        self.dtype_and_shape().0
    }

    pub fn format(&self) -> WeightFormat {
        match self {
            Self::Tensor(_) => WeightFormat::Plain,
            Self::Weights(weights) => weights.format(),
            Self::Described { format, .. } => *format,
        }
    }

    pub fn shape(&self) -> &[usize] {
        self.dtype_and_shape().1
    }

    pub fn rows(&self) -> usize {
        rows_and_cols(self.shape()).0
    }

    pub fn cols(&self) -> usize {
        rows_and_cols(self.shape()).1
    }

    /// The elements, if they are plain and in the host's memory.
    pub fn tensor(&self) -> Option<&HostTensor> {
        match self {
            Self::Tensor(tensor) => Some(tensor),
            Self::Weights(weights) => weights.tensor(),
            Self::Described { .. } => None,
        }
    }

    /// The same rows under other leading dimensions.
    pub fn view_as(self, shape: &[usize]) -> Result<Self> {
        Ok(match self {
            Self::Tensor(tensor) => Self::Tensor(tensor.reshaped(shape)),
            Self::Weights(weights) => Self::Weights(weights.view_as(shape)?),
            Self::Described { dtype, format, .. } => Self::Described { dtype, format, shape: shape.to_vec() },
        })
    }

    /// Fails unless it can be the tensor that `spec` describes.
    pub(super) fn check(&self, spec: &TensorSpec) -> Result<()> {
        match matches!(self, Self::Weights(_)) || self.format().is_quantized() {
            true => spec.require_weights(self.format(), self.shape()),
            false => self.require_spec(spec),
        }
    }
}

impl Shaped for Source {
    fn dtype_and_shape(&self) -> (DType, &[usize]) {
        match self {
            Self::Tensor(tensor) => tensor.dtype_and_shape(),
            Self::Weights(weights) => weights.dtype_and_shape(),
            Self::Described { dtype, shape, .. } => (*dtype, shape),
        }
    }
}
