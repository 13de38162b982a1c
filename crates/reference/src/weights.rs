//! Weights as the references read them.

use std::ops::Range;
use std::sync::{Arc, OnceLock};
use wgsparse_gpu::{DType, Error, HostWeights, Result};

/// The first failure to read a file. The sums that needed those rows are NaN, and must not be used.
#[derive(Clone, Default)]
pub struct ReadFailure(Arc<OnceLock<Error>>);

impl ReadFailure {
    pub fn check(&self) -> Result<()> {
        self.0.get().cloned().map_or(Ok(()), Err)
    }

    /// Some rows, one after another: plain weights rounded to `dtype`, and quantized ones exactly.
    pub fn values(&self, weights: &HostWeights, dtype: DType, rows: Range<usize>) -> Vec<f64> {
        let mut values = weights.values(rows.clone()).unwrap_or_else(|error| {
            self.0.get_or_init(|| error);
            vec![f64::NAN; rows.len() * weights.cols()]
        });
        if !weights.format().is_quantized() && weights.dtype() != dtype {
            values.iter_mut().for_each(|value| *value = dtype.round(*value));
        }
        values
    }
}
