//! What the dense and the sparse block share: their checks, and the loop over microbatches.

use std::ops::Range;
use wgsparse_gpu::{Call, Filler, Planner, Result, Tensor, row_segments};

use super::specs::check_views;
use super::{DenseFfnGradients, Weights};
use crate::parts::swiglu::{Backward, Extras, Forward, GradientMicrobatch, Microbatch, Options, Shape};

pub(super) struct Block {
    microbatch_tokens: usize,
    pub activation_cols: usize,
    /// For outputs that nothing contributes to.
    filler: Filler,
    /// Absent when no group is active.
    products: Option<(Forward, Option<Backward>)>,
}

impl Block {
    pub fn plan(
        planner: &mut Planner,
        shape: Shape,
        microbatch_tokens: usize,
        is_active: bool,
    ) -> Result<Self> {
        let mut products = None;
        if is_active {
            let mut forward = Forward::plan(planner, shape, Options::default(), microbatch_tokens)?;
            let backward = shape.training.then(|| Backward::plan(planner, &mut forward)).transpose()?;
            products = Some((forward, backward));
        }
        let activation_cols = shape.activation_cols(planner.dtype());
        Ok(Self { microbatch_tokens, activation_cols, filler: Filler::constant(planner)?, products })
    }

    fn microbatches(&self, tensors: &[Option<&Tensor>]) -> Vec<Range<usize>> {
        row_segments(&tensors.iter().copied().flatten().collect::<Vec<_>>(), self.microbatch_tokens)
    }

    /// `routing` is the indices and the load. `select` runs before each microbatch, on its x and indices.
    pub fn add_forward(
        &self,
        call: &mut Call,
        [x, y]: [&Tensor; 2],
        weights: Weights,
        activations: Option<&Tensor>,
        routing: Option<[&Tensor; 2]>,
        select: impl Fn(&mut Call, &Microbatch) -> Result<()>,
    ) -> Result<()> {
        check_views(weights)?;
        let (indices, load) = routing.map(|[indices, load]| (indices, load)).unzip();
        let Some((forward, _)) = self.products.as_ref().filter(|_| x.rows() > 0) else {
            return [Some(y), load, activations]
                .into_iter()
                .flatten()
                .try_for_each(|output| self.filler.zero(call, output));
        };
        let weights = forward.prepare(call, weights)?;
        for tokens in self.microbatches(&[Some(x), Some(y), indices, activations]) {
            let rows = |tensor: &Tensor| tensor.row_range(tokens.clone());
            let microbatch = Microbatch {
                x: rows(x),
                y: rows(y),
                indices: indices.map(rows),
                activations: activations.map(rows),
                choice_weights: None,
                load: load.map(|load| (load, tokens.start > 0)),
            };
            select(call, &microbatch)?;
            forward.add(call, weights, Extras::default(), &microbatch)?;
        }
        Ok(())
    }

    pub fn add_backward(
        &self,
        call: &mut Call,
        gradients: &DenseFfnGradients,
        indices: Option<&Tensor>,
    ) -> Result<()> {
        let &DenseFfnGradients { x, weights, activations, dy, dx, dw } = gradients;
        check_views(weights)?;
        let token_count = x.rows();
        let Some((forward, Some(backward))) = self.products.as_ref().filter(|_| token_count > 0) else {
            return [dx, dw.gate, dw.up, dw.down]
                .iter()
                .try_for_each(|gradient| self.filler.zero(call, gradient));
        };
        let weights = forward.prepare(call, weights)?;
        for tokens in self.microbatches(&[Some(x), Some(dy), Some(dx), Some(activations), indices]) {
            let rows = |tensor: &Tensor| tensor.row_range(tokens.clone());
            let microbatch = GradientMicrobatch {
                x: rows(x),
                dy: rows(dy),
                activations: rows(activations),
                indices: indices.map(rows),
                dx: rows(dx),
                is_first: tokens.start == 0,
                is_last: tokens.end == token_count,
            };
            backward.add(call, forward, weights, dw, &microbatch)?;
        }
        Ok(())
    }
}
