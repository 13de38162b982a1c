//! The tensors of an FFN, for a forward call and, given `dy`, the backward call after it.

use super::Memory;
use crate::ffn::{
    Balance, DenseFfn, DenseFfnGradients, DenseFfnTensors, Indices, SparseFfn, SparseFfnConfig,
    SparseFfnGradients, SparseFfnTensors, Weights,
};
use crate::gpu::Call;
use crate::reference::swiglu::Block;
use crate::shape::with_cols;
use crate::{DType, HostTensor, Result, Tensor};

/// The float tensors, which the dense and the sparse block share.
#[derive(Clone)]
pub struct Resident {
    pub x: Tensor,
    weights: [Tensor; 3],
    pub y: Tensor,
    gradients: Option<Gradients>,
}

#[derive(Clone)]
struct Gradients {
    dy: Tensor,
    dx: Tensor,
    dw: [Tensor; 3],
}

fn borrow([gate, up, down]: &[Tensor; 3]) -> Weights<'_> {
    Weights { gate, up, down }
}

impl Resident {
    pub fn new(memory: &mut impl Memory, block: &Block, dy: Option<&HostTensor>) -> Result<Self> {
        let Block { x, w_gate, w_up, w_down } = block;
        let weights =
            [memory.input("w_gate", w_gate)?, memory.input("w_up", w_up)?, memory.input("w_down", w_down)?];
        let dy = dy.map(|dy| memory.input("dy", dy)).transpose()?;
        let mut like = |name, tensor: &HostTensor| memory.output(name, tensor.dtype(), tensor.shape());
        let gradients = match dy {
            Some(dy) => Some(Gradients {
                dy,
                dx: like("dx", x)?,
                dw: [like("dw_gate", w_gate)?, like("dw_up", w_up)?, like("dw_down", w_down)?],
            }),
            None => None,
        };
        Ok(Self { y: like("y", x)?, x: memory.input("x", x)?, weights, gradients })
    }

    pub fn weights(&self) -> Weights<'_> {
        borrow(&self.weights)
    }

    /// The tensor between the two passes, if there is a backward pass.
    pub fn activations(&self, memory: &mut impl Memory, shape: [usize; 2]) -> Result<Option<Tensor>> {
        self.gradients.as_ref().map(|_| memory.output("activations", self.x.dtype(), &shape)).transpose()
    }

    /// In the order of the reference's outputs.
    pub fn outputs(&self) -> Vec<(&'static str, &Tensor)> {
        let gradients = self.gradients.iter().flat_map(|Gradients { dx, dw: [gate, up, down], .. }| {
            [("dx", dx), ("dw_gate", gate), ("dw_up", up), ("dw_down", down)]
        });
        [("y", &self.y)].into_iter().chain(gradients).collect()
    }

    pub fn dense_call(&self, ffn: &DenseFfn, activations: Option<&Tensor>) -> Result<Call> {
        let (x, weights) = (&self.x, self.weights());
        let forward = ffn.call(&DenseFfnTensors { x, weights, y: &self.y, activations })?;
        let Some((Gradients { dy, dx, dw }, activations)) = self.gradients.as_ref().zip(activations) else {
            return Ok(forward);
        };
        Ok(forward.then(ffn.call_backward(&DenseFfnGradients {
            x,
            weights,
            activations,
            dy,
            dx,
            dw: borrow(dw),
        })?))
    }

    pub fn sparse_call(
        &self,
        ffn: &SparseFfn,
        routing: &Routing,
        activations: Option<&Tensor>,
    ) -> Result<Call> {
        let (x, weights, indices) = (&self.x, self.weights(), &routing.indices);
        let forward = ffn.call(&SparseFfnTensors {
            x,
            weights,
            bias: routing.bias.as_ref(),
            indices: if routing.is_given { Indices::Given(indices) } else { Indices::Select(indices) },
            y: &self.y,
            load: &routing.load,
            balance: routing.balance.as_ref().map(|&(rate, ref bias_next)| Balance { rate, bias_next }),
            activations,
        })?;
        let Some((Gradients { dy, dx, dw }, activations)) = self.gradients.as_ref().zip(activations) else {
            return Ok(forward);
        };
        Ok(forward.then(ffn.call_backward(&SparseFfnGradients {
            x,
            weights,
            indices,
            activations,
            dy,
            dx,
            dw: borrow(dw),
        })?))
    }
}

/// The tensors that only the sparse block has.
#[derive(Clone)]
pub struct Routing {
    bias: Option<Tensor>,
    pub indices: Tensor,
    is_given: bool,
    load: Tensor,
    balance: Option<(f32, Tensor)>,
}

impl Routing {
    pub fn new(
        memory: &mut impl Memory,
        config: &SparseFfnConfig,
        x: &HostTensor,
        bias: Option<&HostTensor>,
        given: Option<&HostTensor>,
        balance_rate: Option<f32>,
    ) -> Result<Self> {
        let groups = [config.groups()];
        Ok(Self {
            bias: bias.map(|bias| memory.input("bias", bias)).transpose()?,
            indices: match given {
                Some(indices) => memory.input("indices", indices)?,
                None => memory.output("indices", DType::I32, &with_cols(x.shape(), config.active_groups))?,
            },
            is_given: given.is_some(),
            load: memory.output("load", DType::I32, &groups)?,
            balance: balance_rate
                .map(|rate| memory.output("bias_next", DType::F32, &groups).map(|next| (rate, next)))
                .transpose()?,
        })
    }

    /// In the order of the reference's outputs; the indices are checked apart.
    pub fn outputs(&self) -> Vec<(&'static str, &Tensor)> {
        [("load", &self.load)]
            .into_iter()
            .chain(self.balance.iter().map(|(_, next)| ("bias_next", next)))
            .collect()
    }
}
