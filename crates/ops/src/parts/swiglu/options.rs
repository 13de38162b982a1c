//! What a MoE layer adds to the plain block.

use wgsparse_gpu::{Shader, Tensor, WeightFormat};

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
    /// Whether this dense block is that shared expert, and so writes a partial result.
    pub is_shared: bool,
}

impl Options {
    /// Gives a kernel that activates or adds biases what it needs to know.
    pub fn declare(&self, shader: Shader) -> Shader {
        shader.with("limit", self.limit.map(|limit| format!("{limit:e}"))).with("has_biases", self.has_biases)
    }
}

/// The tensors that those options bring.
#[derive(Clone, Copy, Default)]
pub(crate) struct Extras<'a> {
    /// Of gate, up and down.
    pub biases: [Option<&'a Tensor>; 3],
    pub shared_partial: Option<&'a Tensor>,
}
