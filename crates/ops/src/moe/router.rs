//! From tokens to their experts and those experts' weights.

use serde::Serialize;
use wgsparse_gpu::{Call, DType, Error, Kernel, Launch, Planner, Result, Scratch, Shader, Tensor};

use super::logits::Logits;
use super::{Config, GroupLimit, Microbatch, Parameter, Routing};
use crate::parts::routing::TopK;

/// The routing kernel ranks this many in shared memory. More go through a top-k kernel of their own.
const MOST_RANKED_EXPERTS: usize = 1024;
/// The threads that route a token where there are no subgroups.
const PORTABLE_THREADS: usize = 128;
/// What `shaders/moe/routing.wgsl` binds at most.
pub(super) const ROUTING_BINDINGS: usize = 5;

/// The constants of `shaders/moe/routing.wgsl`.
#[derive(Clone, Copy, Serialize)]
pub(super) struct Rule {
    is_given: bool,
    is_softmax: bool,
    /// Whether the kernel itself chooses the experts.
    pub ranks: bool,
    /// The keys that it holds for that.
    keys: usize,
    ranks_by_scores: bool,
    has_group_limit: bool,
    groups: usize,
    group_size: usize,
    kept_groups: usize,
    has_router_bias: bool,
    has_selection_bias: bool,
    gates_shared: bool,
    /// Whether the shared expert's gate is f32 beside narrower tokens.
    has_wide_gate: bool,
}

impl Rule {
    fn new(config: &Config) -> Self {
        let Config { experts, routing, group_limit, has_router_bias, has_selection_bias, .. } = *config;
        let ranks = routing != Routing::Given && experts <= MOST_RANKED_EXPERTS;
        let GroupLimit { groups, kept } = group_limit.unwrap_or(GroupLimit { groups: 1, kept: 1 });
        Self {
            is_given: routing == Routing::Given,
            is_softmax: routing == Routing::Softmax,
            ranks,
            keys: if ranks { experts.next_power_of_two().max(128) } else { 1 },
            ranks_by_scores: config.selects_by_scores(),
            has_group_limit: group_limit.is_some(),
            groups,
            group_size: group_limit.map_or(0, |_| experts / groups),
            kept_groups: kept,
            has_router_bias,
            has_selection_bias,
            gates_shared: config.gates_shared(),
            has_wide_gate: config.gates_shared() && config.router_dtype() != config.dtype,
        }
    }
}

/// The constants of `shaders/moe/route.wgsl`.
#[derive(Serialize)]
struct Constants {
    threads: usize,
    #[serde(flatten)]
    rule: Rule,
}

/// The trips of the loops in `shaders/moe/routing.wgsl`, for [`Planner::check_loops`].
pub(super) fn routing_trips(planner: &Planner, config: &Config) -> [usize; 2] {
    let Config { experts, top_k: k, d, .. } = *config;
    let gate_eights = if config.gates_shared() { d.div_ceil(8) } else { 0 };
    let shared_out = experts.max(k).max(gate_eights);
    match &planner.capabilities().subgroup_sizes {
        Some(sizes) => [shared_out.div_ceil(*sizes.start()).max(k), k * experts.div_ceil(4 * sizes.start())],
        None => {
            [shared_out.div_ceil(PORTABLE_THREADS), experts.div_ceil(PORTABLE_THREADS) * experts.div_ceil(4)]
        }
    }
}

pub(super) struct Router {
    pub rule: Rule,
    kernel: Kernel,
    /// The product and its result, unless the routing is given.
    logits: Option<(Logits, Scratch)>,
    top_k: Option<TopK>,
    /// `[tokens, k + 1]`: the experts' weights, then the shared expert's.
    pub weights: Scratch,
}

impl Router {
    /// `None` where the caller's weights serve as they are.
    pub fn plan(planner: &mut Planner, config: &Config, tokens: usize) -> Result<Option<Self>> {
        let (Config { experts, top_k: k, .. }, rule) = (config, Rule::new(config));
        let is_given = config.routing == Routing::Given;
        if is_given && !config.gates_shared() {
            return Ok(None);
        }
        if config.selects_by_scores() && !rule.ranks {
            return Err(Error::unsupported(format!(
                "a selection bias or a group limit allows at most {MOST_RANKED_EXPERTS} experts, not {experts}"
            )));
        }
        let product = (!is_given).then(|| Logits::plan(planner, config, tokens)).transpose()?;
        // The scores keep the order of the logits, so the top-k needs only those.
        let top_k =
            (!is_given && !rule.ranks).then(|| TopK::plan(planner, tokens, *experts, 1, *k)).transpose()?;
        let scores = match &top_k {
            Some(top_k) => top_k.scores.clone(),
            None => planner.scratch("logits", DType::F32, &[if is_given { 0 } else { tokens }, *experts])?,
        };

        let subgroup_sizes = planner.capabilities().subgroup_sizes.as_ref();
        let threads = subgroup_sizes.map_or(PORTABLE_THREADS, |sizes| (*sizes.end()).max(32));
        let shader = Shader::new("route", "moe/route.wgsl").constants(Constants { threads, rule });
        let kernel = planner.kernel(if rule.gates_shared { shader } else { shader.dtype(DType::F32) })?;
        let trips = routing_trips(planner, config);
        planner.check_loops(&kernel, &trips, format_args!("choosing {k} of {experts} experts"))?;
        Ok(Some(Self {
            rule,
            kernel,
            logits: product.map(|product| (product, scores)),
            top_k,
            weights: planner.scratch("expert weights", DType::F32, &[tokens, k + 1])?,
        }))
    }

    /// Where the logits go, unless the routing is given.
    pub fn logits(&self) -> Option<&Tensor> {
        self.logits.as_ref().map(|(_, logits)| &**logits)
    }

    pub fn add_logits(&self, call: &mut Call, microbatch: &Microbatch) -> Result<()> {
        let Some((product, logits)) = &self.logits else { return Ok(()) };
        product.add(call, &microbatch.x, microbatch.required(Parameter::Router)?, logits)
    }

    /// From the logits, fills `weights`, and the microbatch's `indices` unless they are given.
    pub fn add_routing(&self, call: &mut Call, config: &Config, microbatch: &Microbatch) -> Result<()> {
        let router_bias = microbatch.optional(Parameter::RouterBias);
        self.top_k.iter().try_for_each(|top_k| top_k.add(call, 1.0, router_bias, &microbatch.indices))?;
        self.complete(call.launch(&self.kernel, microbatch.x.rows()), config, microbatch).add()
    }

    /// Gives a kernel what `shaders/moe/routing.wgsl` needs.
    pub fn complete<'c, 'a>(
        &'a self,
        launch: Launch<'c, 'a>,
        config: &Config,
        microbatch: &'a Microbatch,
    ) -> Launch<'c, 'a> {
        use Parameter::*;
        microbatch
            .bind(launch, &[RouterBias, SelectionBias, SharedRouter])
            .bind_optional("logits", self.logits())
            .bind_optional("given", microbatch.weights.as_ref())
            .bind("x", &microbatch.x)
            .bind("indices", &microbatch.indices)
            .bind("choice_weights", &self.weights)
            .param("experts", config.experts)
            .param("k", config.top_k)
            .param("d", config.d)
            .param("renormalize", config.renormalize)
            .param("scale", config.routed_scale)
    }
}
