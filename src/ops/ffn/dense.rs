//! The block with every neuron active.

use super::Weights;
use super::block::{Block, Gradients};
use crate::gpu::{Call, Planner};
use crate::ops::operator;
use crate::ops::swiglu::Shape;
use crate::{Context, DType, Plan, Result, Tensor};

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
    context: Context,
    plan: Plan,
    block: Block,
}

operator!(DenseFfn, DenseFfnConfig);

impl DenseFfn {
    fn design(planner: &mut Planner, config: &DenseFfnConfig) -> Result<Self> {
        let shape = Shape {
            d: config.d,
            groups: 1,
            width: config.f,
            choices: 0,
            experts: false,
            training: config.backward,
        };
        let chunk_tokens = shape.chunk_tokens(planner, config.max_tokens, 0)?;
        let block = Block::plan(planner, shape, config.max_tokens, chunk_tokens, true)?;
        Ok(Self { context: planner.context().clone(), plan: planner.plan(), block })
    }

    /// The shape of `activations` for a call of `tokens` tokens. Its contents are not part of the API.
    pub fn activations_shape(&self, tokens: usize) -> [usize; 2] {
        [tokens, self.block.shape.activation_cols()]
    }

    /// Records the forward pass.
    pub fn record(&self, encoder: &mut wgpu::CommandEncoder, tensors: &DenseFfnTensors) -> Result<()> {
        self.call(tensors)?.record(encoder)
    }

    /// Records the backward pass.
    pub fn record_backward(
        &self,
        encoder: &mut wgpu::CommandEncoder,
        gradients: &DenseFfnGradients,
    ) -> Result<()> {
        self.call_backward(gradients)?.record(encoder)
    }

    pub(crate) fn call(
        &self,
        &DenseFfnTensors { x, weights, y, activations }: &DenseFfnTensors,
    ) -> Result<Call> {
        let mut call = Call::new(&self.context);
        self.block.check_inputs(&mut call, x, weights)?;
        self.block.check_outputs(&mut call, x, y, activations)?;
        self.block.add_forward(&mut call, [x, y], weights, activations, None, |_, _| Ok(()))?;
        Ok(call)
    }

    pub(crate) fn call_backward(&self, gradients: &DenseFfnGradients) -> Result<Call> {
        let &DenseFfnGradients { x, weights, activations, dy, dx, dw } = gradients;
        let mut call = Call::new(&self.context);
        self.block
            .add_backward(&mut call, &Gradients { x, weights, indices: None, activations, dy, dx, dw })?;
        Ok(call)
    }
}
