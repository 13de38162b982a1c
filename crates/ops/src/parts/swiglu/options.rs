//! What a MoE layer adds to the plain block.

use wgsparse_gpu::{Tensor, WeightFormat};

#[derive(Clone, Copy, Default)]
pub(crate) struct Options {
    /// Of gate, up and down.
    pub formats: [WeightFormat; 3],
    /// The bound of the clamped activation.
    pub limit: Option<f32>,
    pub has_biases: bool,
    /// Whether a negative index is no group.
    pub allows_absent: bool,
    /// Whether a shared expert's result is added, and whether that has a weight.
    pub adds_shared: bool,
    pub gates_shared: bool,
    /// Whether a residual is added too. It and the output are then f32.
    pub adds_residual: bool,
    /// Whether this dense block is that shared expert, and so writes a partial result.
    pub is_shared: bool,
}

/// The tensors that those options bring.
#[derive(Clone, Copy, Default)]
pub(crate) struct Extras<'a> {
    /// Of gate, up and down.
    pub biases: [Option<&'a Tensor>; 3],
    pub shared_partial: Option<&'a Tensor>,
    pub residual: Option<&'a Tensor>,
}
