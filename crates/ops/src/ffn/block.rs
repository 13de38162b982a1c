//! What the dense and the sparse block share: their checks, and the walk over chunks of tokens.

use std::ops::Range;

use super::Weights;
use crate::parts::swiglu::{Backward, Chunk, Extras, Forward, GradientChunk, Options, Shape};
use crate::{check_rows, checked_call};
use wgsparse_gpu::{Call, Context, Error, Filler, Planner, Result, Tensor, TensorSpec, row_segments};

pub(super) struct Block {
    context: Context,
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
            let mut forward = Forward::plan(planner, shape, Options::default(), chunk_tokens)?;
            let backward = shape.training.then(|| Backward::plan(planner, &mut forward)).transpose()?;
            products = Some((forward, backward));
        }
        Ok(Self {
            context: planner.context().clone(),
            max_tokens,
            chunk_tokens,
            shape,
            filler: Filler::constant(planner)?,
            products,
        })
    }

    /// A call with its tensors checked. `rest` are those of `specs` after `x` and the weights.
    pub fn begin(
        &self,
        specs: &[TensorSpec],
        x: &Tensor,
        Weights { gate, up, down }: Weights,
        rest: &[Option<&Tensor>],
    ) -> Result<Call> {
        let tensors = [&[x, gate, up, down].map(Some), rest].concat();
        if tensors.iter().skip(specs.len()).any(Option::is_some) {
            return Err(Error::invalid(
                "activations and gradients need a plan whose configuration sets `backward`",
            ));
        }
        check_rows("x", x.rows(), self.max_tokens)?;
        // A tile picks one binding for a whole group, which such a view may cut.
        let is_cut = |weights: &&Tensor| weights.bindings().len() > 1 && weights.first_row() > 0;
        if let Some(place) = [gate, up, down].iter().position(is_cut) {
            let problem = "a view of weights that spans bindings must start where a binding does";
            return Err(Error::tensor(specs[1 + place].name, problem));
        }
        checked_call(&self.context, specs, tensors)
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
            forward.add(call, weights, Extras::default(), &chunk)?;
        }
        Ok(())
    }

    pub fn call_backward(&self, specs: &[TensorSpec], gradients: &Gradients) -> Result<Call> {
        let &Gradients { x, weights, indices, activations, dy, dx, dw } = gradients;
        let outputs = [dx, dw.gate, dw.up, dw.down];
        let rest = [&[Some(activations), Some(dy)][..], &outputs.map(Some), &[indices]].concat();
        let mut call = self.begin(specs, x, weights, &rest)?;
        let token_count = x.rows();
        let Some((forward, Some(backward))) = self.products.as_ref().filter(|_| token_count > 0) else {
            return outputs
                .iter()
                .try_for_each(|gradient| self.filler.zero(&mut call, gradient))
                .map(|()| call);
        };
        let weights = forward.prepare(&mut call, weights)?;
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
            backward.add(&mut call, forward, weights, dw, &chunk)?;
        }
        Ok(call)
    }
}
