//! Reads the tokens of an FFN or a MoE layer for `run`.

use wgsparse_gpu::{Error, Result};
use wgsparse_reference::Source;

use crate::run::Inputs;

/// With D = 0 a block's files are empty at any size, yet each token still meets each neuron.
const MOST_EMPTY_PAIRS: usize = 1 << 18;

/// What others call the `indices` that tokens choose.
pub const INDEX_NAMES: &[&str] = &[
    "index",
    "indexes",
    "idx",
    "topk_ids",
    "topk_idx",
    "topk_indices",
    "topk_index",
    "expert_ids",
    "expert_indices",
    "selected_experts",
    "group_ids",
    "group_indices",
];

pub fn read_tokens(inputs: &dyn Inputs) -> Result<Source> {
    let x = inputs.float("x")?;
    if x.shape().is_empty() {
        return Err(Error::tensor("x", "expected the shape [..., D], got a scalar"));
    }
    Ok(x)
}

pub fn check_empty_block(x: &Source, w_gate: &[usize]) -> Result<()> {
    let pairs =
        [x.rows()].iter().chain(w_gate).fold(1usize, |pairs, &size| pairs.saturating_mul(size.max(1)));
    if x.cols() == 0 && pairs > MOST_EMPTY_PAIRS {
        let shapes = format!("the empty shapes {:?} and, of `w_gate`, {w_gate:?} are too large", x.shape());
        let limit = format!("with D = 0, tokens times neurons may be at most {MOST_EMPTY_PAIRS}");
        return Err(Error::tensor("x", format!("{shapes}; {limit}")));
    }
    Ok(())
}
