//! The block with every neuron active.

use serde::{Deserialize, Serialize};
use wgsparse_gpu::{
    Call, DType, Differentiable, Named, Op, Operator, Planner, Result, Tensor, TensorSpec, tensors,
};

use super::Weights;
use super::block::Block;
use super::specs::Sizes;
use crate::parts::swiglu::Shape;

/// The type and shapes of a [`DenseFfn`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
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

    /// The tensors of a forward call whose `x` has the leading dimensions of `x_shape`: `x`, `w_gate`, `w_up`,
    /// `w_down`, `y` and, with `backward`, the optional `activations`.
    pub fn tensors(&self, x_shape: &[usize]) -> Vec<TensorSpec> {
        DenseFfnTensors::specs(self.sizes(x_shape))
    }

    /// The tensors of the backward call, or none without `backward`: the four inputs, `activations`, `dy`, and
    /// the outputs `dx`, `dw_gate`, `dw_up` and `dw_down`.
    pub fn gradients(&self, x_shape: &[usize]) -> Vec<TensorSpec> {
        if self.backward { DenseFfnGradients::specs(self.sizes(x_shape)) } else { Vec::new() }
    }

    fn sizes<'a>(&self, x_shape: &'a [usize]) -> Sizes<'a> {
        Sizes { dtype: self.dtype, shape: self.shape(), x_shape }
    }

    pub(super) fn shape(&self) -> Shape {
        Shape { d: self.d, groups: 1, width: self.f, choices: 0, experts: false, training: self.backward }
    }
}

tensors! {
    /// The tensors of a forward call.
    pub struct DenseFfnTensors<'a>(sizes: Sizes) {
        /// `[T, D]`. T may be several dimensions, or none; the other tensors then have the same, but for `activations`.
        pub x: &'a Tensor = sizes.tokens(),
        /// The weights.
        pub weights: Weights<'a> = sizes.weights(),
        /// The output, `[T, D]`.
        pub y: &'a Tensor = x.as_output(),
        /// An output for the backward call, of [`DenseFfnKernels::activations_shape`].
        pub activations: Option<&'a Tensor> = sizes.saved(),
    }
}

tensors! {
    /// The tensors of a backward call.
    pub struct DenseFfnGradients<'a>(sizes: Sizes) {
        /// As in the forward call.
        pub x: &'a Tensor = sizes.tokens(),
        /// As in the forward call.
        pub weights: Weights<'a> = sizes.weights(),
        /// What the forward call saved.
        pub activations: &'a Tensor = sizes.activations(),
        /// The gradient of `y`.
        pub dy: &'a Tensor = x.clone(),
        /// The output for `x`.
        pub dx: &'a Tensor = x.as_output(),
        /// The outputs for the weights.
        pub dw: Weights<'a> = sizes.weight_gradients(),
    }
}

/// A planned dense block.
pub type DenseFfn = Op<DenseFfnKernels>;

/// The kernels of a [`DenseFfn`].
pub struct DenseFfnKernels {
    block: Block,
}

impl DenseFfnKernels {
    /// The shape of `activations` for a call of `tokens` tokens. Its contents are not part of the API.
    pub fn activations_shape(&self, tokens: usize) -> [usize; 2] {
        [tokens, self.block.activation_cols]
    }
}

impl Operator for DenseFfnKernels {
    const NAME: &'static str = "dense-ffn";
    type Config = DenseFfnConfig;
    type Tensors<'a> = DenseFfnTensors<'a>;

    fn dtype(config: &DenseFfnConfig) -> DType {
        config.dtype
    }

    fn signature(config: &DenseFfnConfig, given: &Named) -> Result<Vec<TensorSpec>> {
        Ok(config.tensors(given.shape_up_to(DenseFfnTensors::NAMES.x, config.max_tokens)?))
    }

    fn plan(planner: &mut Planner, config: &DenseFfnConfig) -> Result<Self> {
        let shape = config.shape();
        let microbatch_tokens = shape.microbatch_tokens(planner, config.max_tokens, 0)?;
        let block = Block::plan(planner, shape, microbatch_tokens, true)?;
        Ok(Self { block })
    }

    fn dispatch(
        &self,
        _: &DenseFfnConfig,
        call: &mut Call,
        &DenseFfnTensors { x, weights, y, activations }: &DenseFfnTensors,
    ) -> Result<()> {
        self.block.add_forward(call, [x, y], weights, activations, None, |_, _| Ok(()))
    }
}

impl Differentiable for DenseFfnKernels {
    type Gradients<'a> = DenseFfnGradients<'a>;

    fn backward_signature(config: &DenseFfnConfig, given: &Named) -> Result<Vec<TensorSpec>> {
        Ok(config.gradients(given.shape_up_to(DenseFfnGradients::NAMES.x, config.max_tokens)?))
    }

    fn dispatch_backward(
        &self,
        _: &DenseFfnConfig,
        call: &mut Call,
        gradients: &DenseFfnGradients,
    ) -> Result<()> {
        self.block.add_backward(call, gradients, None)
    }
}
