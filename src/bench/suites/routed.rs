//! What the suites of the FFN and the MoE layer share.

use std::sync::Mutex;

use crate::reference::swiglu::Block;
use crate::reference::{Expected, Failure};
use crate::{DType, HostTensor, Result};

/// Normal tokens, and weights that keep each product's results near unit size.
pub fn random_block(dtype: DType, [x, up, down]: [&[usize]; 3], seed: u32) -> Result<Block> {
    let [x_seed, gate_seed, up_seed, down_seed] = super::seeds(seed);
    Ok(Block {
        x: HostTensor::random(dtype, x, x_seed, 1.0)?,
        w_gate: random_weights(dtype, up, gate_seed)?,
        w_up: random_weights(dtype, up, up_seed)?,
        w_down: random_weights(dtype, down, down_seed)?,
    })
}

pub fn random_weights(dtype: DType, shape: &[usize], seed: u32) -> Result<HostTensor> {
    let input_width = shape.last().copied().unwrap_or(1).max(1);
    HostTensor::random(dtype, shape, seed, 1.0 / (input_width as f32).sqrt())
}

/// The reference for the indices that the GPU last chose. Tuning checks many kernels that all choose alike.
#[derive(Default)]
pub struct LastChoice(Mutex<Option<(Vec<i32>, Vec<Expected>)>>);

impl LastChoice {
    pub fn expected(
        &self,
        indices: Vec<i32>,
        judge: impl FnOnce(&[i32]) -> Result<Vec<Expected>, Failure>,
    ) -> Result<Vec<Expected>, Failure> {
        let mut last = self.0.lock().unwrap_or_else(std::sync::PoisonError::into_inner);
        if let Some((_, expected)) = last.as_ref().filter(|(known, _)| *known == indices) {
            return Ok(expected.clone());
        }
        let expected = judge(&indices)?;
        *last = Some((indices, expected.clone()));
        Ok(expected)
    }
}
