//! Tries a device's matrix units before any operator relies on them.
//!
//! A driver may report matrices that it lacks, and wgpu's translation of them is young.

use serde::Serialize;

use crate::host::random;
use crate::{Call, Context, DType, Error, HostTensor, Planner, Result, Shader};

/// M, N and K in fragments: several each way, and unequal, so that a wrong stride or transpose shows.
const FRAGMENTS: [usize; 3] = [2, 3, 4];

impl Context {
    /// The same device, without the matrix units of a type whose product does not compile or is wrong.
    pub(crate) async fn with_tried_matrices(self) -> Self {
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
        let Ok(side) = self.capabilities().fragment_for(dtype) else {
            return Ok(());
        };
        self.compare_product(dtype, side).await.map_err(summary)
    }

    /// Small integers, whose sums are exact in either type.
    async fn compare_product(&self, dtype: DType, side: usize) -> Result<()> {
        let [m, n, k] = FRAGMENTS.map(|count| count * side);
        let values = |count: usize, seed: u32| -> Vec<f32> {
            (0..count as u32).map(|index| (random::bits(seed, index, 0) % 5) as f32 - 2.0).collect()
        };
        let (left, right) = (values(m * k, 1), values(k * n, 2));
        let a = self.upload(&HostTensor::from_f32(dtype, &[m, k], &left)?)?;
        let b = self.upload(&HostTensor::from_f32(dtype, &[k, n], &right)?)?;
        let c = self.zeros(DType::F32, &[m, n])?;
        let mut planner = Planner::new(self, dtype);
        let kernel = planner.kernel(trial_shader(side))?;
        planner.build()?;
        self.settle().await?;
        let mut call = Call::new(self);
        call.launch(&kernel, 1).bind("a", &a).bind("b", &b).bind("c", &c).add()?;
        self.submit(|encoder| call.record(encoder))?;

        for (index, found) in self.download_async(&c).await?.to_f32().into_iter().enumerate() {
            let (row, col) = (index / n, index % n);
            let exact: f32 = (0..k).map(|term| left[row * k + term] * right[term * n + col]).sum();
            if found != exact {
                return Err(Error::unsupported(format!("row {row}, column {col} is {found}, not {exact}")));
            }
        }
        Ok(())
    }
}

/// The start of an error, on one line.
pub(super) fn summary(error: Error) -> String {
    error.to_string().split_whitespace().take(40).collect::<Vec<_>>().join(" ")
}

/// The trial's kernel, for fragments of this side.
pub fn trial_shader(side: usize) -> Shader {
    #[derive(Serialize)]
    struct Constants {
        mma_size: usize,
        fragments_m: usize,
        fragments_n: usize,
        fragments_k: usize,
    }
    let [fragments_m, fragments_n, fragments_k] = FRAGMENTS;
    Shader::new("trial", "probe/trial.wgsl").constants(Constants {
        mma_size: side,
        fragments_m,
        fragments_n,
        fragments_k,
    })
}
