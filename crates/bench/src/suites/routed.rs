//! What the suites of the operators that choose their own groups share.

use std::sync::Mutex;
use wgsparse_gpu::{DType, lock};
use wgsparse_reference::swiglu::Block;
use wgsparse_reference::{Expected, Failure};

use crate::measure::footprint::Footprint;
use crate::suites::values::Role;

/// Large and small weights take the hidden values past the range of f16, and the results back into it.
pub const TOKENS: Role = Role { mean: 2, power: 0.0 };
pub const GATE_AND_UP: Role = Role { mean: 0, power: 1.1 };
pub const DOWN: Role = Role { mean: 0, power: -1.2 };

/// What the reference keeps of one sum: its value, size and noise.
pub const SUM_BYTES: usize = 32;

/// The forward pass of a block whose tokens each choose `k` groups, by `scoring_rows` rows of weights.
pub fn footprint(Block { x, w_gate, w_up, w_down }: &Block, k: usize, scoring_rows: usize) -> Footprint {
    let (dtype, tokens, d) = (x.dtype(), x.rows(), x.cols());
    let inputs = [x, w_gate, w_up, w_down]
        .iter()
        .fold(Footprint::default(), |sum, input| sum.input(dtype, input.shape()));
    let tensors = inputs.output(dtype, x.shape()).input(DType::I32, &[tokens, k]);
    // The reference decodes the scoring rows, copies the indices, and sums each sampled token's groups apart.
    let routing = tensors.checking(&[scoring_rows, d + 8, size_of::<f64>()]).checking(&[tokens, k, 24]);
    routing.checking_lines(tokens.min(tokens / 64 + 34), &[k + 2, d, SUM_BYTES])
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
        let mut last = lock(&self.0);
        if let Some((_, expected)) = last.as_ref().filter(|(known, _)| *known == indices) {
            return Ok(expected.clone());
        }
        let expected = judge(&indices)?;
        *last = Some((indices, expected.clone()));
        Ok(expected)
    }
}
