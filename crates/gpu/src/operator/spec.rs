//! The description of an operator's tensors, which validation, files, suites and tests all read.

use crate::{DType, WeightFormat};

/// One tensor of a call.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TensorSpec {
    /// Its name in the operator, and in files.
    pub name: &'static str,
    /// The type of its elements, or of the operator if it is quantized.
    pub dtype: DType,
    /// Plain, except for some weights.
    pub format: WeightFormat,
    /// The dimensions.
    pub shape: Vec<usize>,
    /// Whether the call writes it.
    pub is_output: bool,
}

impl TensorSpec {
    pub fn input(name: &'static str, dtype: DType, shape: &[usize]) -> Self {
        Self { name, dtype, format: WeightFormat::Plain, shape: shape.to_vec(), is_output: false }
    }

    pub fn output(name: &'static str, dtype: DType, shape: &[usize]) -> Self {
        Self { is_output: true, ..Self::input(name, dtype, shape) }
    }

    /// An input of the same type and shape.
    pub fn as_input(&self, name: &'static str) -> Self {
        Self { name, is_output: false, ..self.clone() }
    }

    /// An output of the same type and shape.
    pub fn as_output(&self, name: &'static str) -> Self {
        Self { name, is_output: true, ..self.clone() }
    }

    pub fn in_format(self, format: WeightFormat) -> Self {
        Self { format, ..self }
    }
}
