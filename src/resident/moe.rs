//! The tensors of a MoE layer.

use super::{Memory, ffn};
use crate::moe::{Config, Tensors};
use crate::reference::swiglu::Block;
use crate::shape::with_cols;
use crate::{DType, HostTensor, Result, Tensor};

#[derive(Clone)]
pub struct Resident {
    w_router: Tensor,
    indices: Tensor,
    experts: ffn::Resident,
}

impl Resident {
    pub fn new(
        memory: &mut impl Memory,
        config: &Config,
        block: &Block,
        w_router: &HostTensor,
    ) -> Result<Self> {
        Ok(Self {
            w_router: memory.input("w_router", w_router)?,
            indices: memory.output("indices", DType::I32, &with_cols(block.x.shape(), config.top_k))?,
            experts: ffn::Resident::new(memory, block, None)?,
        })
    }

    pub fn tensors(&self) -> Tensors<'_> {
        let Self { w_router, indices, experts } = self;
        Tensors { x: &experts.x, w_router, weights: experts.weights(), y: &experts.y, indices }
    }
}
