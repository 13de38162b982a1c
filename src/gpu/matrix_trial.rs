//! Tries a device's matrix units before any operator relies on them.
//!
//! A driver may report matrices that it lacks, and wgpu's translation of them is young.

use super::Context;
use crate::dense::{Config, Dense, Tensors};
use crate::{DType, Error, HostTensor, Result};

/// Several fragments each way with a ragged end, and unequal, so that a wrong stride or transpose shows.
const SIZES: [usize; 3] = [24, 40, 48];

impl Context {
    /// The same device, without the matrix units of a type whose product does not compile or is wrong.
    pub(super) async fn with_tried_matrices(self) -> Self {
        if let Err(cause) = self.try_product(DType::F16).await {
            return self.with_capabilities(|capabilities| capabilities.fail_matrix_trial(cause));
        }
        let Err(cause) = self.try_product(DType::Bf16).await else { return self };
        self.with_capabilities(|capabilities| {
            capabilities.bf16 = false;
            let caveat = format!("bf16 matrices are not used, since a trial product on them failed: {cause}");
            capabilities.caveats.push(caveat);
        })
    }

    /// The error is one line.
    async fn try_product(&self, dtype: DType) -> Result<(), String> {
        if self.capabilities().fragment_for(dtype).is_err() {
            return Ok(());
        }
        let summary = |error: Error| {
            let text = error.to_string();
            text.split_whitespace().take(40).collect::<Vec<_>>().join(" ")
        };
        self.compare_product(dtype).await.map_err(summary)
    }

    /// Small integers, whose sums are exact in either type.
    async fn compare_product(&self, dtype: DType) -> Result<()> {
        let [m, n, k] = SIZES;
        let values = |count: usize, seed: u32| -> Vec<f32> {
            (0..count as u32).map(|index| (crate::random::bits(seed, index, 0) % 5) as f32 - 2.0).collect()
        };
        let (left, right) = (values(m * k, 1), values(k * n, 2));
        let a = self.upload(&HostTensor::from_f32(dtype, &[m, k], &left)?)?;
        let b = self.upload(&HostTensor::from_f32(dtype, &[k, n], &right)?)?;
        let c = self.zeros(dtype, &[m, n])?;
        let dense = Dense::new_async(self, &Config::new(dtype, m, n, k)).await?;
        self.submit(|encoder| dense.record(encoder, &Tensors { a: &a, b: &b, c: &c }))?;
        for (index, found) in self.download_async(&c).await?.to_f32().into_iter().enumerate() {
            let (row, col) = (index / n, index % n);
            let exact: f32 = (0..k).map(|term| left[row * k + term] * right[term * n + col]).sum();
            if found != exact {
                return Err(Error::Unsupported(format!("row {row}, column {col} is {found}, not {exact}")));
            }
        }
        Ok(())
    }
}
