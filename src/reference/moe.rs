//! The mixture-of-experts layer.

use std::sync::Arc;

use super::swiglu::{Block, Routed};
use super::{Expected, Failure, dot, tile_edges, top_k};
use crate::HostTensor;
use crate::moe::Config;

#[derive(Clone)]
pub struct Layer {
    config: Config,
    block: Block,
    router: Arc<Vec<Vec<f64>>>,
}

impl Layer {
    pub fn new(config: &Config, block: &Block, w_router: &HostTensor) -> Self {
        let router = Arc::new((0..config.experts).map(|expert| w_router.row(expert)).collect());
        Self { config: config.clone(), block: block.clone(), router }
    }

    fn logits(&self, token: usize) -> Vec<f64> {
        let x = self.block.x.row(token);
        self.router.iter().map(|row| dot(&x, row).0).collect()
    }

    fn probabilities(&self, token: usize) -> Vec<f64> {
        let logits = self.logits(token);
        let largest = logits.iter().copied().fold(f64::NEG_INFINITY, f64::max);
        let total: f64 = logits.iter().map(|logit| (logit - largest).exp()).sum();
        logits.iter().map(|logit| (logit - largest).exp() / total).collect()
    }

    /// Ranked by logit, which keeps apart experts whose probabilities underflow.
    pub fn choose(&self) -> Vec<i32> {
        top_k::choose(self.block.x.rows(), self.config.top_k, |token| self.logits(token))
    }

    pub fn verify_choice(&self, indices: &[i32]) -> Result<(), Failure> {
        top_k::verify(indices, self.config.top_k, self.config.experts, |token| self.probabilities(token))
    }

    /// `y` for `indices`, which must be valid.
    pub fn y(&self, indices: &[i32]) -> Expected {
        let (this, k, indices) = (self.clone(), self.config.top_k, indices.to_vec());
        let choices = Arc::new(move |token: usize| {
            let probabilities = this.probabilities(token);
            let chosen = indices[token * k..][..k]
                .iter()
                .map(|&expert| (expert as usize, probabilities[expert as usize]));
            let total = if this.config.renormalize { chosen.clone().map(|(_, p)| p).sum() } else { 1.0 };
            chosen.map(|(expert, p)| (expert, p / total)).collect()
        });
        let routed = Routed { block: self.block.clone(), width: self.config.intermediate, k, choices };
        // Tiles hold sorted pairs, not tokens, so any few dozen tokens reach all experts and places in a tile.
        routed.y().sampling_rows(tile_edges(0..self.block.x.rows(), self.block.x.rows().div_ceil(16).max(1)))
    }
}
