//! The RMSNorm that a residual block starts with. For a few tokens, one kernel gives it and the router's logits.

use serde::Serialize;
use wgsparse_gpu::{Call, Kernel, Planner, Result, Shader, Tensor};

use super::logits::MOST_BY_ROWS;
use super::{Config, Microbatch, Parameter};
use crate::parts::norm::{self, Norm};

pub(super) struct PreNorm {
    pub norm: Norm,
    with_logits: Kernel,
}

#[derive(Serialize)]
struct Constants {
    has_f32_router: bool,
}

impl PreNorm {
    /// `None` unless the layer is a residual block.
    pub fn plan(planner: &mut Planner, config: &Config, tokens: usize) -> Result<Option<Self>> {
        let Config { experts, d, has_f32_router, pre_norm: Some(epsilon), .. } = *config else {
            return Ok(None);
        };
        let router = Parameter::Router.name();
        let pieces = planner.placement(router, config.router_dtype(), &[experts, d])?.pieces();
        let shader = Shader::new("normed logits", "moe/normed_logits.wgsl").spanning(router, pieces);
        let with_logits = norm::plan_kernel(planner, shader, Constants { has_f32_router }, d, epsilon)?;
        Ok(Some(Self { norm: Norm::plan(planner, tokens, d, epsilon)?, with_logits }))
    }

    /// Fills the microbatch's `x`, and says whether it has filled the router's `logits` too.
    pub fn add(&self, call: &mut Call, microbatch: &Microbatch, logits: Option<&Tensor>) -> Result<bool> {
        let x = microbatch.residual.as_ref().expect("a residual block has one");
        let Some(logits) = logits.filter(|_| x.rows() <= MOST_BY_ROWS) else {
            return self.norm.add(call, x, microbatch.required(Parameter::Norm)?).map(|()| false);
        };
        let launch = call.launch(&self.with_logits, x.rows() * logits.cols());
        let launch = microbatch.bind(launch, &[Parameter::Norm, Parameter::Router]).bind("logits", logits);
        launch.bind("x", x).bind("normed", &microbatch.x).param("tokens", x.rows()).add().map(|()| true)
    }
}
