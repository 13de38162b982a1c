//! What the dense and the sparse block share: their checks, and the walk over chunks of tokens.

use std::ops::Range;

use super::Weights;
use crate::gpu::{Call, Filler, Planner, row_segments};
use crate::ops::check_rows;
use crate::ops::swiglu::{Backward, Chunk, Forward, GradientChunk, Shape};
use crate::shape::with_cols;
use crate::{DType, Error, Result, Tensor};

pub(super) struct Block {
    dtype: DType,
    max_tokens: usize,
    chunk_tokens: usize,
    pub shape: Shape,
    /// For outputs that nothing contributes to.
    filler: Filler,
    /// Absent when no group is active.
    products: Option<(Forward, Option<Backward>)>,
}

/// The tensors of a backward call.
pub(super) struct Gradients<'a> {
    pub x: &'a Tensor,
    pub weights: Weights<'a>,
    pub indices: Option<&'a Tensor>,
    pub activations: &'a Tensor,
    pub dy: &'a Tensor,
    pub dx: &'a Tensor,
    pub dw: Weights<'a>,
}

impl Block {
    pub fn plan(
        planner: &mut Planner,
        shape: Shape,
        max_tokens: usize,
        chunk_tokens: usize,
        is_active: bool,
    ) -> Result<Self> {
        let mut products = None;
        if is_active {
            let mut forward = Forward::plan(planner, shape, chunk_tokens)?;
            let backward = shape.training.then(|| Backward::plan(planner, &mut forward)).transpose()?;
            products = Some((forward, backward));
        }
        Ok(Self {
            dtype: planner.dtype(),
            max_tokens,
            chunk_tokens,
            shape,
            filler: Filler::constant(planner)?,
            products,
        })
    }

    /// Checks the inputs that both passes have.
    pub fn check_inputs(&self, call: &mut Call, x: &Tensor, weights: Weights) -> Result<()> {
        check_rows("x", x.rows(), self.max_tokens)?;
        call.input("x", x, self.dtype, &with_cols(x.shape(), self.shape.d))?;
        self.shape.check_weights(call, self.dtype, weights)
    }

    pub fn check_outputs(
        &self,
        call: &mut Call,
        x: &Tensor,
        y: &Tensor,
        activations: Option<&Tensor>,
    ) -> Result<()> {
        call.output("y", y, self.dtype, x.shape())?;
        activations.into_iter().try_for_each(|activations| {
            self.require_training()?;
            call.output("activations", activations, self.dtype, &[x.rows(), self.shape.activation_cols()])
        })
    }

    fn require_training(&self) -> Result<()> {
        match self.shape.training {
            true => Ok(()),
            false => Err(Error::invalid(
                "activations and gradients need a plan whose configuration sets `backward`",
            )),
        }
    }

    fn chunks(&self, tensors: &[Option<&Tensor>]) -> Vec<Range<usize>> {
        row_segments(&tensors.iter().copied().flatten().collect::<Vec<_>>(), self.chunk_tokens)
    }

    /// `routing` is the indices and the load. `select` runs before each chunk, on its x and indices.
    pub fn add_forward(
        &self,
        call: &mut Call,
        [x, y]: [&Tensor; 2],
        weights: Weights,
        activations: Option<&Tensor>,
        routing: Option<[&Tensor; 2]>,
        select: impl Fn(&mut Call, &Chunk) -> Result<()>,
    ) -> Result<()> {
        let (indices, load) = routing.map(|[indices, load]| (indices, load)).unzip();
        let Some((forward, _)) = self.products.as_ref().filter(|_| x.rows() > 0) else {
            return [Some(y), load, activations]
                .into_iter()
                .flatten()
                .try_for_each(|output| self.filler.zero(call, output));
        };
        let weights = forward.prepare(call, weights)?;
        for tokens in self.chunks(&[Some(x), Some(y), indices, activations]) {
            let rows = |tensor: &Tensor| tensor.row_range(tokens.clone());
            let chunk = Chunk {
                x: rows(x),
                y: rows(y),
                indices: indices.map(rows),
                activations: activations.map(rows),
                choice_weights: None,
                load: load.map(|load| (load, tokens.start > 0)),
            };
            select(call, &chunk)?;
            forward.add(call, weights, &chunk)?;
        }
        Ok(())
    }

    /// Checks all but the indices, and adds the backward pass.
    pub fn add_backward(&self, call: &mut Call, gradients: &Gradients) -> Result<()> {
        let &Gradients { x, weights, indices, activations, dy, dx, dw } = gradients;
        self.require_training()?;
        self.check_inputs(call, x, weights)?;
        let token_count = x.rows();
        call.input("activations", activations, self.dtype, &[token_count, self.shape.activation_cols()])?;
        call.input("dy", dy, self.dtype, x.shape())?;
        let outputs = [
            ("dx", dx, x),
            ("dw_gate", dw.gate, weights.gate),
            ("dw_up", dw.up, weights.up),
            ("dw_down", dw.down, weights.down),
        ];
        outputs
            .into_iter()
            .try_for_each(|(name, gradient, of)| call.output(name, gradient, self.dtype, of.shape()))?;

        let Some((forward, Some(backward))) = self.products.as_ref().filter(|_| token_count > 0) else {
            return outputs.into_iter().try_for_each(|(_, gradient, _)| self.filler.zero(call, gradient));
        };
        let weights = forward.prepare(call, weights)?;
        for tokens in self.chunks(&[Some(x), Some(dy), Some(dx), Some(activations), indices]) {
            let rows = |tensor: &Tensor| tensor.row_range(tokens.clone());
            let chunk = GradientChunk {
                x: rows(x),
                dy: rows(dy),
                activations: rows(activations),
                indices: indices.map(rows),
                dx: rows(dx),
                is_first: tokens.start == 0,
                is_last: tokens.end == token_count,
            };
            backward.add(call, forward, weights, dw, &chunk)?;
        }
        Ok(())
    }
}
