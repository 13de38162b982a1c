//! Scores each group by a few of its gate rows, and picks the best.

use serde::Serialize;
use wgsparse_gpu::{Call, Planner, Result, Shader, Tensor};

use super::SparseFfnConfig;
use crate::parts::gemm::{Operands, Problem, Product};
use crate::parts::routing::TopK;

pub(super) struct Selection {
    product: Product,
    pub top_k: TopK,
    config: SparseFfnConfig,
}

#[derive(Serialize)]
struct Constants {
    slots: usize,
    has_spare_slots: bool,
}

/// The columns of the scoring product that one group's samples take.
fn slots(config: &SparseFfnConfig) -> usize {
    let samples = config.samples();
    if samples < 8 { samples.next_power_of_two() } else { samples.next_multiple_of(8) }
}

impl Selection {
    /// The partial scores of one token: the kernel sums up to eight samples into one.
    pub fn score_cols(config: &SparseFfnConfig) -> usize {
        config.groups() * slots(config).div_ceil(8)
    }

    pub fn plan(planner: &mut Planner, config: &SparseFfnConfig, microbatch_tokens: usize) -> Result<Self> {
        let (slots, groups) = (slots(config), config.groups());
        if slots > config.samples() {
            planner.note(format!("{} samples a group are scored at the cost of {slots}", config.samples()));
        }
        let shader = Shader::new("scores", "ffn/scores.wgsl")
            .spanning("w_gate", planner.pieces("w_gate", &[config.f, config.d])?);
        let constants = Constants { slots, has_spare_slots: slots > config.samples() };
        let problem = Problem::new([microbatch_tokens, groups * slots, config.d], 1);
        let product = Product::plan(planner, "scores", (shader, constants), Operands::default(), problem)?;
        product.check_sum(planner, config.d)?;
        let top_k = TopK::plan(planner, microbatch_tokens, groups, slots.div_ceil(8), config.active_groups)?;
        Ok(Self { product, top_k, config: config.clone() })
    }

    pub fn add(
        &self,
        call: &mut Call,
        x: &Tensor,
        w_gate: &Tensor,
        bias: Option<&Tensor>,
        indices: &Tensor,
    ) -> Result<()> {
        let config = &self.config;
        let cols = config.groups() * slots(config);
        call.launch(&self.product.kernel, self.product.tiles(x.rows(), cols))
            .bind("x", x)
            .bind("w_gate", w_gate)
            .bind("scores", &self.top_k.scores)
            .param("tokens", x.rows())
            .param("d", config.d)
            .param("cols", cols)
            .param("group_size", config.group_size)
            .param("samples", config.samples())
            .add()?;
        self.top_k.add(call, 1.0 / config.samples() as f32, bias, indices)
    }
}
