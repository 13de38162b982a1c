//! The options of a layer, and the tensors that follow from them.

use serde::{Deserialize, Serialize};
use wgsparse_gpu::host::shape::with_cols;
use wgsparse_gpu::{DType, Error, Result, TensorSpec, WeightFormat};

use super::{Parameter, Tensors};
use crate::parts::norm::check_epsilon;

/// Where a token's experts and their weights come from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Routing {
    /// The scores are the softmax of the router's logits.
    #[default]
    Softmax,
    /// Each score is the sigmoid of its logit.
    Sigmoid,
    /// There is no router: each call gives `indices` and `weights`. An index of −1 adds nothing.
    Given,
}

/// The experts form equal groups, each scored by the sum of its two best. A token chooses within its best groups.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GroupLimit {
    /// The number of groups.
    pub groups: usize,
    /// The groups that a token may choose from.
    pub kept: usize,
}

/// How an expert's gate g and up u become its hidden value.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Activation {
    /// silu(g)·u.
    #[default]
    Swiglu,
    /// gpt-oss's (u + 1)·g·sigmoid(1.702·g), with g at most `limit` and u within ±`limit`.
    Clamped {
        /// The bound of g and u.
        limit: f32,
    },
}

impl Activation {
    #[doc(hidden)]
    pub fn limit(self) -> Option<f32> {
        match self {
            Self::Swiglu => None,
            Self::Clamped { limit } => Some(limit),
        }
    }
}

/// The formats of an expert's three matrices.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Formats {
    /// Of the gate projection.
    pub gate: WeightFormat,
    /// Of the up projection.
    pub up: WeightFormat,
    /// Of the down projection.
    pub down: WeightFormat,
}

impl Formats {
    /// One format for all three.
    pub fn all(format: WeightFormat) -> Self {
        Self { gate: format, up: format, down: format }
    }
}

/// An expert that every token uses. It has the layer's activation, and no biases.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct SharedExpert {
    /// Its neurons S.
    pub intermediate: usize,
    /// Whether its result is multiplied by sigmoid(x·[`Parameter::SharedRouter`]).
    pub is_gated: bool,
    /// The formats of its weights.
    pub formats: Formats,
}

impl SharedExpert {
    /// Plain, and without a gate.
    pub fn new(intermediate: usize) -> Self {
        Self { intermediate, is_gated: false, formats: Formats::default() }
    }
}

/// The type, shapes and options of a [`Moe`](super::Moe) layer. Equal ones can share a plan.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Config {
    /// The type of the tokens, the results and the plain weights.
    pub dtype: DType,
    /// The most tokens T of a call. Tiles are chosen for this many; calls of a few take their own path.
    pub max_tokens: usize,
    /// The number of experts E.
    pub experts: usize,
    /// The width D of a token.
    pub d: usize,
    /// The neurons I of an expert.
    pub intermediate: usize,
    /// The experts k that each token uses.
    pub top_k: usize,
    /// Whether the chosen experts' scores are divided by their sum.
    pub renormalize: bool,
    /// The router's rule.
    pub routing: Routing,
    /// Whether [`Parameter::Router`] and [`Parameter::SharedRouter`] are f32, and not of the tokens' type.
    /// [`Config::fit_router`] sets it from the weights.
    #[serde(default)]
    pub has_f32_router: bool,
    /// Whether [`Parameter::RouterBias`] is added to the logits.
    pub has_router_bias: bool,
    /// Whether [`Parameter::SelectionBias`] is added to the scores for the choice, though not for the weights.
    pub has_selection_bias: bool,
    /// A limit on where the chosen experts lie.
    pub group_limit: Option<GroupLimit>,
    /// A factor on the chosen experts' weights, after any renormalising.
    pub routed_scale: f32,
    /// The experts' activation.
    pub activation: Activation,
    /// Whether each of an expert's three products has a bias.
    pub has_expert_biases: bool,
    /// The formats of the experts' weights.
    pub formats: Formats,
    /// An expert whose result is added for every token.
    pub shared: Option<SharedExpert>,
    /// Makes the layer a decoder's whole residual block, `y = x + layer(RMSNorm(x))`, with this epsilon. `x` and `y` are
    /// then f32. For a few tokens, neither the norm nor the sum costs a dispatch.
    #[serde(default)]
    pub pre_norm: Option<f32>,
}

impl Config {
    /// Eight plain SwiGLU experts a token, by a softmax without renormalising.
    pub fn new(dtype: DType, max_tokens: usize, experts: usize, d: usize, intermediate: usize) -> Self {
        Self {
            dtype,
            max_tokens,
            experts,
            d,
            intermediate,
            top_k: 8,
            renormalize: false,
            routing: Routing::Softmax,
            has_f32_router: false,
            has_router_bias: false,
            has_selection_bias: false,
            group_limit: None,
            routed_scale: 1.0,
            activation: Activation::Swiglu,
            has_expert_biases: false,
            formats: Formats::default(),
            shared: None,
            pre_norm: None,
        }
    }

    /// The parameters that such a layer has. Biases and the norm are f32.
    pub fn parameters(&self) -> Vec<(Parameter, TensorSpec)> {
        use Parameter::*;
        let Self { experts: e, d, intermediate: i, formats, .. } = *self;
        let shared = self.shared.unwrap_or(SharedExpert::new(0));
        let (s, has_shared) = (shared.intermediate, self.shared.is_some());
        let matrix = |parameter: Parameter, shape: &[usize], format| {
            (parameter, TensorSpec::input(self.dtype, shape).named(parameter.name()).in_format(format))
        };
        let bias = |parameter: Parameter, shape: &[usize]| {
            (parameter, TensorSpec::input(DType::F32, shape).named(parameter.name()))
        };
        let router = |parameter: Parameter, shape: &[usize]| {
            (parameter, TensorSpec::input(self.router_dtype(), shape).named(parameter.name()))
        };
        let all = [
            (self.routing != Routing::Given, router(Router, &[e, d])),
            (self.has_router_bias, bias(RouterBias, &[e])),
            (self.has_selection_bias, bias(SelectionBias, &[e])),
            (true, matrix(Gate, &[e, i, d], formats.gate)),
            (true, matrix(Up, &[e, i, d], formats.up)),
            (true, matrix(Down, &[e, d, i], formats.down)),
            (self.has_expert_biases, bias(GateBias, &[e, i])),
            (self.has_expert_biases, bias(UpBias, &[e, i])),
            (self.has_expert_biases, bias(DownBias, &[e, d])),
            (has_shared, matrix(SharedGate, &[s, d], shared.formats.gate)),
            (has_shared, matrix(SharedUp, &[s, d], shared.formats.up)),
            (has_shared, matrix(SharedDown, &[d, s], shared.formats.down)),
            (shared.is_gated, router(SharedRouter, &[1, d])),
            (self.pre_norm.is_some(), bias(Norm, &[d])),
        ];
        all.into_iter().filter_map(|(is_used, parameter)| is_used.then_some(parameter)).collect()
    }

    /// The tensors that have a row a token, for an `x` of this shape: `x`, `y`, `indices`, and with
    /// [`Routing::Given`] `weights`.
    pub fn token_tensors(&self, x_shape: &[usize]) -> Vec<TensorSpec> {
        Tensors::specs(self, x_shape, Vec::new())
    }

    /// The type of `x` and `y`.
    pub fn token_dtype(&self) -> DType {
        if self.pre_norm.is_some() { DType::F32 } else { self.dtype }
    }

    pub(super) fn router_dtype(&self) -> DType {
        if self.has_f32_router { DType::F32 } else { self.dtype }
    }

    pub(super) fn indices(&self, x_shape: &[usize]) -> TensorSpec {
        let given = TensorSpec::input(DType::I32, &with_cols(x_shape, self.top_k));
        if self.routing == Routing::Given { given } else { given.as_output() }
    }

    /// The shared expert's neurons, or zero without one.
    #[doc(hidden)]
    pub fn shared_width(&self) -> usize {
        self.shared.map_or(0, |shared| shared.intermediate)
    }

    #[doc(hidden)]
    pub fn gates_shared(&self) -> bool {
        self.shared.is_some_and(|shared| shared.is_gated)
    }

    /// Whether experts rank otherwise than by their logits.
    #[doc(hidden)]
    pub fn selects_by_scores(&self) -> bool {
        self.has_selection_bias || self.group_limit.is_some()
    }

    /// Refuses a configuration that no device could run.
    pub fn validate(&self) -> Result<()> {
        let Self { experts, top_k, .. } = *self;
        let refuse = |problem: String| Err(Error::invalid(problem));
        if self.routing == Routing::Given {
            if self.renormalize
                || self.has_router_bias
                || self.selects_by_scores()
                || self.routed_scale != 1.0
            {
                return refuse(
                    "given weights are used as they are, so the router's options must be off".into(),
                );
            }
        } else if top_k > experts {
            return refuse(format!("top-k {top_k} is more than the {experts} experts"));
        }
        if self.shared.is_some() && top_k.min(experts) == 0 {
            return refuse("a shared expert needs routed ones beside it; alone, it is a dense FFN".into());
        }
        if self.pre_norm.is_some() && top_k.min(experts) == 0 {
            return refuse("a residual block needs an expert to choose".into());
        }
        self.pre_norm.into_iter().try_for_each(check_epsilon)?;
        if !self.routed_scale.is_finite() {
            return refuse(format!("the scale of the experts' weights is {}", self.routed_scale));
        }
        if let Activation::Clamped { limit } = self.activation
            && !(limit.is_finite() && limit > 0.0)
        {
            return refuse(format!("the activation's limit must be above zero and finite, not {limit}"));
        }
        if let Some(GroupLimit { groups, kept }) = self.group_limit {
            if !experts.is_multiple_of(groups) || experts / 2 < groups.max(1) {
                return refuse(format!("{experts} experts do not form {groups} equal groups of two or more"));
            }
            if kept > groups || top_k > kept * (experts / groups) {
                return refuse(format!(
                    "top-k {top_k} cannot be taken from {kept} of {groups} groups of {} experts",
                    experts / groups
                ));
            }
        }
        let check =
            |(_, spec): &(_, TensorSpec)| spec.format.check_cols(spec.name, spec.shape[spec.shape.len() - 1]);
        self.parameters().iter().try_for_each(check)
    }
}
