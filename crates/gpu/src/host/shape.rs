//! Shape arithmetic and the checks that host and GPU tensors share.

use crate::{DType, Error, Result, TensorFault, TensorSpec};

/// The bytes of a tightly packed tensor; an error if that overflows.
pub fn byte_count(dtype: DType, shape: &[usize]) -> Result<usize> {
    // An empty dimension must not hide an overflow among the others: rows are counted without it.
    let bound = shape
        .iter()
        .try_fold(dtype.size() as u64, |bytes, &size| bytes.checked_mul(size.max(1) as u64))
        .filter(|&bytes| bytes <= i64::MAX as u64 / 16)
        .ok_or_else(|| Error::invalid(format!("the shape {shape:?} is too large")))?;
    let bound = isize::try_from(bound).map_err(|_| beyond_address_space(dtype, shape))?;
    Ok(if shape.contains(&0) { 0 } else { bound as usize })
}

/// For a tensor that a 64-bit program could hold.
pub(crate) fn beyond_address_space(dtype: DType, shape: &[usize]) -> Error {
    Error::unsupported(format!(
        "a {dtype} tensor of shape {shape:?} is too large for a {}-bit program",
        usize::BITS
    ))
}

/// A tensor seen as a matrix: the last dimension is its columns, all others its rows.
pub fn rows_and_cols(shape: &[usize]) -> (usize, usize) {
    match shape.split_last() {
        Some((&cols, outer)) => (outer.iter().product(), cols),
        None => (1, 1),
    }
}

/// The same leading dimensions, before another last one.
pub fn with_cols(shape: &[usize], cols: usize) -> Vec<usize> {
    [&shape[..shape.len().saturating_sub(1)], &[cols]].concat()
}

pub(crate) fn dims<const N: usize>(name: &str, shape: &[usize], form: &str) -> Result<[usize; N]> {
    shape.try_into().map_err(|_| Error::tensor(name, format!("expected the shape {form}, got {shape:?}")))
}

/// What host and GPU tensors have in common.
pub trait Shaped {
    /// The element type and the dimensions.
    fn dtype_and_shape(&self) -> (DType, &[usize]);

    /// The tensor's `N` dimensions; `form` names them for the error, as in `"[M, K]"`.
    fn dims<const N: usize>(&self, name: &str, form: &str) -> Result<[usize; N]> {
        dims(name, self.dtype_and_shape().1, form)
    }

    /// Fails unless the tensor is as `spec` describes it.
    fn require_spec(&self, spec: &TensorSpec) -> Result<()> {
        self.require(spec.name, spec.dtype, &spec.shape)
    }

    /// Fails unless the tensor has exactly this type and shape.
    fn require(&self, name: &str, dtype: DType, shape: &[usize]) -> Result<()> {
        let (actual_dtype, actual_shape) = self.dtype_and_shape();
        let fault = if actual_dtype != dtype {
            TensorFault::Type { expected: dtype, found: actual_dtype }
        } else if actual_shape != shape {
            TensorFault::Shape { expected: shape.to_vec(), found: actual_shape.to_vec() }
        } else {
            return Ok(());
        };
        Err(fault.of(name))
    }
}
