//! From the router's logits to each token's experts and their weights.

use super::Config;
use crate::gpu::{Call, Kernel, Planner, Scratch, Shader};
use crate::ops::routing::TopK;
use crate::{DType, Result, Tensor};

pub(super) struct Router {
    top_k: TopK,
    kernel: Kernel,
    weights: Scratch,
    renormalize: bool,
}

impl Router {
    pub fn plan(planner: &mut Planner, config: &Config, tokens: usize) -> Result<Self> {
        Ok(Self {
            // The softmax keeps the order of the logits, so it is needed only at the chosen ones.
            top_k: TopK::plan(planner, tokens, config.experts, 1, config.top_k)?,
            kernel: planner.kernel(Shader::new("softmax", "moe/weights.wgsl").dtype(DType::F32))?,
            weights: planner.scratch("expert weights", DType::F32, &[tokens, config.top_k])?,
            renormalize: config.renormalize,
        })
    }

    /// Where the logits are to be written.
    pub fn logits(&self) -> &Tensor {
        &self.top_k.scores
    }

    /// Fills `indices`, and gives the tensor that will hold their weights.
    pub fn add(&self, call: &mut Call, indices: &Tensor) -> Result<&Tensor> {
        self.top_k.add(call, 1.0, None, indices)?;
        call.launch(&self.kernel, indices.rows())
            .bind("logits", self.logits())
            .bind("indices", indices)
            .bind("weights", &self.weights)
            .param("experts", self.logits().cols())
            .param("k", indices.cols())
            .param("renormalize", self.renormalize)
            .add()?;
        Ok(&self.weights)
    }
}
