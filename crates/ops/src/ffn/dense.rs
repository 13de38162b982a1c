//! The block with every neuron active.

use super::Weights;
use super::block::{Block, Gradients};
use crate::operator;
use crate::parts::swiglu::Shape;
use wgsparse_gpu::{Call, DType, Plan, Planner, PreparedCall, Result, Tensor};

/// The type and shapes of a [`DenseFfn`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DenseFfnConfig {
    /// The type of every tensor.
    pub dtype: DType,
    /// The most tokens T of a call.
    pub max_tokens: usize,
    /// The width D of a token.
    pub d: usize,
    /// The number of neurons F.
    pub f: usize,
    /// Whether to plan the gradients too.
    pub backward: bool,
}

impl DenseFfnConfig {
    /// The forward pass alone.
    pub fn new(dtype: DType, max_tokens: usize, d: usize, f: usize) -> Self {
        Self { dtype, max_tokens, d, f, backward: false }
    }

    pub(super) fn shape(&self) -> Shape {
        Shape { d: self.d, groups: 1, width: self.f, choices: 0, experts: false, training: self.backward }
    }
}

/// The tensors of a forward call.
#[derive(Clone, Copy, Debug)]
pub struct DenseFfnTensors<'a> {
    /// `[T, D]`. T may be several dimensions, or none; the other tensors then have the same, but for `activations`.
    pub x: &'a Tensor,
    /// The weights.
    pub weights: Weights<'a>,
    /// The output, `[T, D]`.
    pub y: &'a Tensor,
    /// An output for the backward call, of [`DenseFfn::activations_shape`].
    pub activations: Option<&'a Tensor>,
}

/// The tensors of a backward call.
#[derive(Clone, Copy, Debug)]
pub struct DenseFfnGradients<'a> {
    /// As in the forward call.
    pub x: &'a Tensor,
    /// As in the forward call.
    pub weights: Weights<'a>,
    /// What the forward call saved.
    pub activations: &'a Tensor,
    /// The gradient of `y`.
    pub dy: &'a Tensor,
    /// The output for `x`.
    pub dx: &'a Tensor,
    /// The outputs for the weights.
    pub dw: Weights<'a>,
}

/// A planned dense block.
pub struct DenseFfn {
    config: DenseFfnConfig,
    plan: Plan,
    block: Block,
}

operator!(DenseFfn, DenseFfnConfig);

impl DenseFfn {
    fn design(planner: &mut Planner, config: &DenseFfnConfig) -> Result<Self> {
        let shape = config.shape();
        let chunk_tokens = shape.chunk_tokens(planner, config.max_tokens, 0)?;
        let block = Block::plan(planner, shape, config.max_tokens, chunk_tokens, true)?;
        Ok(Self { config: config.clone(), plan: planner.plan(), block })
    }

    /// The shape of `activations` for a call of `tokens` tokens. Its contents are not part of the API.
    pub fn activations_shape(&self, tokens: usize) -> [usize; 2] {
        [tokens, self.block.shape.activation_cols()]
    }

    /// Records the forward pass.
    pub fn record(&self, encoder: &mut wgpu::CommandEncoder, tensors: &DenseFfnTensors) -> Result<()> {
        self.call(tensors)?.record(encoder)
    }

    /// Validates and binds what [`record`](Self::record) would record, to be encoded many times.
    pub fn prepare(&self, tensors: &DenseFfnTensors) -> Result<PreparedCall> {
        self.call(tensors).map(PreparedCall::from)
    }

    /// Records the backward pass.
    pub fn record_backward(
        &self,
        encoder: &mut wgpu::CommandEncoder,
        gradients: &DenseFfnGradients,
    ) -> Result<()> {
        self.call_backward(gradients)?.record(encoder)
    }

    /// Validates and binds what [`record_backward`](Self::record_backward) would record, to be encoded many times.
    pub fn prepare_backward(&self, gradients: &DenseFfnGradients) -> Result<PreparedCall> {
        self.call_backward(gradients).map(PreparedCall::from)
    }

    pub fn call(&self, &DenseFfnTensors { x, weights, y, activations }: &DenseFfnTensors) -> Result<Call> {
        let mut call =
            self.block.begin(&self.config.tensors(x.shape()), x, weights, &[Some(y), activations])?;
        self.block.add_forward(&mut call, [x, y], weights, activations, None, |_, _| Ok(()))?;
        Ok(call)
    }

    pub fn call_backward(&self, gradients: &DenseFfnGradients) -> Result<Call> {
        let &DenseFfnGradients { x, weights, activations, dy, dx, dw } = gradients;
        let gradients = Gradients { x, weights, indices: None, activations, dy, dx, dw };
        self.block.call_backward(&self.config.gradients(x.shape()), &gradients)
    }
}
