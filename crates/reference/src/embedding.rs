//! The embedding.

use wgsparse_gpu::{DType, HostWeights};
use wgsparse_ops::embedding::Config;

use super::{Bound, Exact, Expected, ReadFailure};

/// An id is clamped to the table.
pub fn expected(config: &Config, table: &HostWeights, ids: &[i32]) -> Expected {
    let (failure, &Config { dtype, vocabulary, d, scale, .. }) = (ReadFailure::default(), config);
    let (reads, table, ids, shape) = (failure.clone(), table.clone(), ids.to_vec(), [ids.len(), d]);
    let block = move |tokens: &[usize], cols: &[usize]| {
        let of_token = |&token: &usize| {
            let id = usize::try_from(ids[token]).unwrap_or(0).min(vocabulary - 1);
            let row = reads.values(&table, dtype, id..id + 1);
            // A quantized weight is a difference of two terms, which are no larger than the row's largest.
            let size = f64::from(scale).abs() * row.iter().fold(0.0, |most, value| value.abs().max(most));
            cols.iter()
                .map(move |&col| Exact::within(row[col] * f64::from(scale), 4.0 * DType::F32.ulp(size)))
        };
        tokens.iter().flat_map(of_token).collect()
    };
    Expected::new("y", DType::F32, &shape, Bound::Single, 1, block).reading(&failure)
}
