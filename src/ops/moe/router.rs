//! From tokens to their experts and those experts' weights.

use serde_json::json;

use super::logits::Logits;
use super::{Chunk, Config, GroupLimit, Parameter, Routing};
use crate::gpu::{Call, Kernel, Planner, Scratch, Shader};
use crate::ops::routing::TopK;
use crate::ops::team::Team;
use crate::{DType, Error, Result, Tensor};

/// The routing kernel ranks in workgroup memory, by comparing every two experts of a token.
const MOST_RANKED_EXPERTS: usize = 1024;
/// Past this many comparisons in all, a top-k kernel of its own is quicker.
const MOST_COMPARISONS: usize = 1 << 27;

pub(super) struct Router {
    kernel: Kernel,
    /// The product and its result, unless the routing is given.
    logits: Option<(Logits, Scratch)>,
    top_k: Option<TopK>,
    /// `[tokens, k + 1]`: the experts' weights, then the shared expert's.
    weights: Scratch,
}

impl Router {
    /// `None` where the caller's weights serve as they are.
    pub fn plan(planner: &mut Planner, config: &Config, tokens: usize) -> Result<Option<Self>> {
        let Config { experts, routing, .. } = *config;
        let is_given = routing == Routing::Given;
        if is_given && !config.gates_shared() {
            return Ok(None);
        }
        if config.selects_by_scores() && experts > MOST_RANKED_EXPERTS {
            return Err(Error::Unsupported(format!(
                "a selection bias or a group limit allows at most {MOST_RANKED_EXPERTS} experts, not {experts}"
            )));
        }
        let ranks = config.selects_by_scores()
            || (experts <= MOST_RANKED_EXPERTS && tokens * experts * experts <= MOST_COMPARISONS);
        let product = (!is_given).then(|| Logits::plan(planner, config, tokens)).transpose()?;
        // The scores keep the order of the logits, so the top-k needs only those.
        let top_k = (!is_given && !ranks)
            .then(|| TopK::plan(planner, tokens, experts, 1, config.top_k))
            .transpose()?;
        let scores = match &top_k {
            Some(top_k) => top_k.scores.clone(),
            None => planner.scratch("logits", DType::F32, &[if is_given { 0 } else { tokens }, experts])?,
        };

        let lanes = experts.min(Team::MOST_LANES).next_power_of_two().max(Team::SUBGROUP_LANES);
        let turns = experts.div_ceil(lanes);
        planner.check_loops(
            3 * turns + 2 * config.top_k / lanes + config.d / (8 * lanes) + 4096,
            "routing a token",
        )?;
        let groups =
            |GroupLimit { groups, kept }| json!({ "count": groups, "size": experts / groups, "kept": kept });
        let routing = match routing {
            Routing::Softmax => "softmax",
            Routing::Sigmoid => "sigmoid",
            Routing::Given => "given",
        };
        let shader = Shader::new("route", "moe/route.wgsl")
            .with("routing", routing)
            .with("team", Team { lanes, threads: lanes })
            .with("ranks", ranks)
            .with("turns", if ranks { turns } else { 0 })
            .with("groups", config.group_limit.map(groups))
            .with("has_router_bias", config.has_router_bias)
            .with("has_selection_bias", config.has_selection_bias)
            .with("gates_shared", config.gates_shared());
        Ok(Some(Self {
            kernel: planner.kernel(if config.gates_shared() { shader } else { shader.dtype(DType::F32) })?,
            logits: product.map(|product| (product, scores)),
            top_k,
            weights: planner.scratch("expert weights", DType::F32, &[tokens, config.top_k + 1])?,
        }))
    }

    /// Fills the chunk's `indices` unless they are given, and gives the tensor that will hold their weights.
    pub fn add(&self, call: &mut Call, config: &Config, chunk: &Chunk) -> Result<&Tensor> {
        let router_bias = chunk.optional(Parameter::RouterBias);
        if let Some((product, logits)) = &self.logits {
            product.add(call, &chunk.x, chunk.required(Parameter::Router)?, logits)?;
        }
        self.top_k.iter().try_for_each(|top_k| top_k.add(call, 1.0, router_bias, &chunk.indices))?;
        call.launch(&self.kernel, chunk.x.rows())
            .bind_optional("logits", self.logits.as_ref().map(|(_, logits)| &**logits))
            .bind_optional("given", chunk.weights.as_ref())
            .bind_optional("router_bias", router_bias)
            .bind_optional("selection_bias", chunk.optional(Parameter::SelectionBias))
            .bind_optional("w_shared_router", chunk.optional(Parameter::SharedRouter))
            .bind("x", &chunk.x)
            .bind("indices", &chunk.indices)
            .bind("weights", &self.weights)
            .param("experts", config.experts)
            .param("k", config.top_k)
            .param("d", config.d)
            .param("renormalize", config.renormalize)
            .param("scale", config.routed_scale)
            .add()?;
        Ok(&self.weights)
    }
}
