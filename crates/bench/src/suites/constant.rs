//! Operands whose elements are all one value. Their long sums show lost terms, and rounding errors of one sign.

use wgsparse_gpu::{DType, Error, HostTensor, Result};

use crate::measure::suite::Dimensions;

/// The dimension that gives the value.
pub const CONSTANT: &str = "constant";
/// Unlike random operands, these are stored when their case is made.
const MOST_MULTIPLY_ADDS: usize = 1 << 23;

/// The value, if the case has one. Its product has these three sizes.
pub fn value(dimensions: &Dimensions, sizes: [usize; 3]) -> Result<Option<f64>> {
    let value = dimensions.optional(CONSTANT)?;
    let work = sizes.into_iter().fold(1, |work: usize, size| work.saturating_mul(size.max(1)));
    if value.is_some() && work > MOST_MULTIPLY_ADDS {
        return Err(Error::invalid(format!(
            "--{CONSTANT} allows at most {MOST_MULTIPLY_ADDS} multiply-adds"
        )));
    }
    Ok(value)
}

pub fn tensor(dtype: DType, shape: &[usize], value: f64) -> Result<HostTensor> {
    HostTensor::from_rows(dtype, shape, |_, row| row.fill(value))
}
