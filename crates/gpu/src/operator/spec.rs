//! The description of an operator's tensors, which validation, files, suites and tests all read.

use crate::{DType, Result, TensorFault, WeightFormat};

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
    /// Whether the call reads what it held before.
    pub is_input: bool,
    /// Whether the call writes it.
    pub is_output: bool,
    /// Whether a call may leave it out.
    pub is_optional: bool,
}

impl TensorSpec {
    /// A tensor that the call only reads. [`tensors!`](crate::tensors) gives it its field's name.
    pub fn input(dtype: DType, shape: &[usize]) -> Self {
        let (format, shape) = (WeightFormat::Plain, shape.to_vec());
        Self { name: "", dtype, format, shape, is_input: true, is_output: false, is_optional: false }
    }

    /// A tensor that the call overwrites.
    pub fn output(dtype: DType, shape: &[usize]) -> Self {
        Self { is_input: false, is_output: true, ..Self::input(dtype, shape) }
    }

    /// A tensor that the call reads and then writes, as a residual stream is. Its shader declares it as an output.
    pub fn in_out(dtype: DType, shape: &[usize]) -> Self {
        Self { is_output: true, ..Self::input(dtype, shape) }
    }

    /// An input that is otherwise the same.
    pub fn as_input(&self) -> Self {
        Self { is_input: true, is_output: false, ..self.clone() }
    }

    /// An output that is otherwise the same.
    pub fn as_output(&self) -> Self {
        Self { is_input: false, is_output: true, ..self.clone() }
    }

    /// The same, where a call may leave it out.
    pub fn optional(self) -> Self {
        Self { is_optional: true, ..self }
    }

    /// The same, as weights of this format.
    pub fn in_format(self, format: WeightFormat) -> Self {
        Self { format, ..self }
    }

    /// The same under this name, which no field then replaces.
    pub fn named(self, name: &'static str) -> Self {
        Self { name, ..self }
    }

    /// Fails unless weights have this format and shape.
    #[doc(hidden)]
    pub fn require_weights(&self, format: WeightFormat, shape: &[usize]) -> Result<()> {
        let fault = if format != self.format {
            TensorFault::Format { expected: self.format, found: format }
        } else if shape != self.shape {
            TensorFault::Shape { expected: self.shape.clone(), found: shape.to_vec() }
        } else {
            return Ok(());
        };
        Err(fault.of(self.name))
    }
}
