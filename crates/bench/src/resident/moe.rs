//! The tensors of a MoE layer.

use super::WeightMemory;
use wgsparse_gpu::{Result, Tensor, WeightTensor};
use wgsparse_ops::moe::{LayerTensors, Parameters};
use wgsparse_reference::moe::Inputs;

#[derive(Clone)]
pub struct Resident {
    x: Tensor,
    parameters: Parameters<WeightTensor>,
    pub y: Tensor,
    pub indices: Tensor,
    weights: Option<Tensor>,
}

impl Resident {
    pub fn new(
        memory: &mut impl WeightMemory,
        Inputs { config, x, parameters, given }: &Inputs,
    ) -> Result<Self> {
        let specs = config.token_tensors(x.shape());
        let mut output =
            |index: usize| memory.output(specs[index].name, specs[index].dtype, &specs[index].shape);
        let y = output(1)?;
        let (indices, weights) = match given {
            Some([indices, weights]) => {
                (memory.input("indices", indices)?, Some(memory.input("weights", weights)?))
            }
            None => (output(2)?, None),
        };
        let x = memory.input("x", x)?;
        let place = |(parameter, spec)| Ok((parameter, memory.weights(&spec, &parameters[&parameter])?));
        let parameters = config.parameters().into_iter().map(place).collect::<Result<_>>()?;
        Ok(Self { x, parameters, y, indices, weights })
    }

    pub fn tensors(&self) -> LayerTensors<'_> {
        let Self { x, parameters, y, indices, weights } = self;
        LayerTensors { x, parameters, y, indices, weights: weights.as_ref() }
    }
}
