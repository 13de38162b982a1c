//! The tensors of an attention, for a forward call and, given `do`, the backward call after it.

use super::{Memory, Placed};
use wgsparse_gpu::{Call, HostTensor, Result, TensorSpec};
use wgsparse_ops::attention::{Attention, AttentionConfig, AttentionGradients, AttentionTensors};
use wgsparse_reference::attention::Inputs;

/// The tensors of every pass that is planned, for M queries and N keys.
pub fn specs(config: &AttentionConfig, [queries, keys]: [usize; 2]) -> Vec<TensorSpec> {
    [config.tensors(queries, keys), config.gradients(queries, keys)].concat()
}

/// Its outputs are in the order of the reference's. `d_o` goes with `config.backward`.
pub fn place(
    memory: &mut impl Memory,
    config: &AttentionConfig,
    inputs @ &Inputs { q, k, v, lengths }: &Inputs,
    d_o: Option<&HostTensor>,
) -> Result<Placed> {
    let lengths = lengths.map(|lengths| HostTensor::from_i32(&[lengths.len()], lengths)).transpose()?;
    let sources =
        [("q", Some(q)), ("k", Some(k)), ("v", Some(v)), ("lengths", lengths.as_ref()), ("do", d_o)];
    Placed::new(memory, specs(config, inputs.sizes()), &sources)
}

pub fn call(attention: &Attention, placed: &Placed) -> Result<Call> {
    let [q, k, v, o, lse] = placed.named(["q", "k", "v", "o", "lse"]);
    let forward = AttentionTensors { q, k, v, lengths: placed.get("lengths"), o, lse };
    let call = attention.call(&forward)?;
    let Some(d_o) = placed.get("do") else { return Ok(call) };
    let [dq, dk, dv] = placed.named(["dq", "dk", "dv"]);
    Ok(call.then(attention.call_backward(&AttentionGradients { forward, d_o, dq, dk, dv })?))
}
