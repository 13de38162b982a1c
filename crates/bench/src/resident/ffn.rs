//! The tensors of an FFN, for a forward call and, given `dy`, the backward call after it.

use super::{Memory, Placed};
use wgsparse_gpu::{Call, HostTensor, Result, Tensor, TensorSpec};
use wgsparse_ops::ffn::{
    Balance, DenseFfn, DenseFfnConfig, DenseFfnGradients, DenseFfnTensors, Indices, SparseFfn,
    SparseFfnConfig, SparseFfnGradients, SparseFfnTensors, Weights,
};
use wgsparse_reference::swiglu::Block;

/// The float inputs, which the dense and the sparse block share.
pub fn sources<'a>(
    block: &'a Block,
    dy: Option<&'a HostTensor>,
) -> [(&'static str, Option<&'a HostTensor>); 5] {
    let Block { x, w_gate, w_up, w_down } = block;
    [("x", Some(x)), ("w_gate", Some(w_gate)), ("w_up", Some(w_up)), ("w_down", Some(w_down)), ("dy", dy)]
}

/// The tensors of every pass that is planned.
pub fn dense_specs(config: &DenseFfnConfig, x: &HostTensor) -> Vec<TensorSpec> {
    [config.tensors(x.shape()), config.gradients(x.shape())].concat()
}

/// What a sparse block takes beside its float inputs.
#[derive(Clone, Default)]
pub struct Routing {
    pub bias: Option<HostTensor>,
    pub given: Option<HostTensor>,
    pub balance_rate: Option<f32>,
}

impl Routing {
    /// Adds to `placed` what it lacks of the tensors of every pass that is planned.
    pub fn place(
        &self,
        memory: &mut impl Memory,
        placed: Placed,
        config: &SparseFfnConfig,
        block: &Block,
        dy: Option<&HostTensor>,
    ) -> Result<Placed> {
        let specs = [config.tensors(block.x.shape()), config.gradients(block.x.shape())].concat();
        let specs = specs.into_iter().filter(|spec| spec.name != "bias_next" || self.balance_rate.is_some());
        let routing = [("bias", self.bias.as_ref()), ("indices", self.given.as_ref())];
        placed.with(memory, specs, &[&sources(block, dy)[..], &routing].concat())
    }

    pub fn call(&self, ffn: &SparseFfn, placed: &Placed) -> Result<Call> {
        let [x, indices, y, load] = placed.named(["x", "indices", "y", "load"]);
        let (weights, activations) = (weights(placed), placed.get("activations"));
        let forward = ffn.call(&SparseFfnTensors {
            x,
            weights,
            bias: placed.get("bias"),
            indices: if self.given.is_some() { Indices::Given(indices) } else { Indices::Select(indices) },
            y,
            load,
            balance: self.balance_rate.map(|rate| Balance { rate, bias_next: &placed["bias_next"] }),
            activations,
        })?;
        let Some(DenseFfnGradients { activations, dy, dx, dw, .. }) = gradients(placed) else {
            return Ok(forward);
        };
        let gradients = SparseFfnGradients { x, weights, indices, activations, dy, dx, dw };
        Ok(forward.then(ffn.call_backward(&gradients)?))
    }
}

pub fn dense_call(ffn: &DenseFfn, placed: &Placed) -> Result<Call> {
    let ([x, y], activations) = (placed.named(["x", "y"]), placed.get("activations"));
    let forward = ffn.call(&DenseFfnTensors { x, weights: weights(placed), y, activations })?;
    let Some(gradients) = gradients(placed) else { return Ok(forward) };
    Ok(forward.then(ffn.call_backward(&gradients)?))
}

/// In the order of the reference's outputs; the indices are checked apart.
pub fn outputs(placed: &Placed) -> Vec<(&'static str, &Tensor)> {
    let mut outputs = placed.outputs();
    outputs.retain(|(name, _)| !["indices", "activations"].contains(name));
    outputs.sort_by_key(|(name, _)| ["load", "bias_next"].contains(name));
    outputs
}

fn weights(placed: &Placed) -> Weights<'_> {
    let [gate, up, down] = placed.named(["w_gate", "w_up", "w_down"]);
    Weights { gate, up, down }
}

fn gradients(placed: &Placed) -> Option<DenseFfnGradients<'_>> {
    let activations = placed.get("activations")?;
    let [x, dy, dx, gate, up, down] = placed.named(["x", "dy", "dx", "dw_gate", "dw_up", "dw_down"]);
    Some(DenseFfnGradients {
        x,
        weights: weights(placed),
        activations,
        dy,
        dx,
        dw: Weights { gate, up, down },
    })
}
