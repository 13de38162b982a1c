//! A whole mixture-of-experts layer: router, top-k, sort, SwiGLU experts and their weighted sum.
//!
//! The options of [`Config`] give each published family's layer, with plain or quantized weights. The `checkpoint`
//! feature loads one from a model's files.
//!
//! ```
//! use wgsparse::moe::{Config, Moe, Parameter, Parameters, Tensors};
//! use wgsparse::{Context, ContextOptions, DType, HostTensor};
//!
//! let context = Context::new(&ContextOptions::with_software_fallback())?;
//! let (tokens, experts, d, i) = (2, 16, 32, 24);
//! let random = |shape: &[usize], seed| context.upload(&HostTensor::random(DType::Bf16, shape, seed, 0.2)?);
//! let parameters = Parameters::from([
//!     (Parameter::Router, random(&[experts, d], 4)?),
//!     (Parameter::Gate, random(&[experts, i, d], 1)?),
//!     (Parameter::Up, random(&[experts, i, d], 2)?),
//!     (Parameter::Down, random(&[experts, d, i], 3)?),
//! ]);
//!
//! let mut config = Config::new(DType::Bf16, tokens, experts, d, i);
//! config.top_k = 4;
//! let moe = Moe::new(&context, &config)?;
//! let tensors = Tensors {
//!     x: &random(&[tokens, d], 0)?,
//!     parameters: &parameters,
//!     y: &context.zeros(DType::Bf16, &[tokens, d])?,
//!     indices: &context.zeros(DType::I32, &[tokens, 4])?,
//!     weights: None,
//! };
//! context.submit(|encoder| moe.record(encoder, &tensors))?;
//! assert!(context.download(tensors.y)?.to_f32().iter().any(|&value| value != 0.0));
//! # Ok::<(), wgsparse::Error>(())
//! ```

mod config;
mod few_tokens;
mod logits;
mod many_tokens;
mod parameters;
mod pre_norm;
mod router;

pub use config::{Activation, Config, Formats, GroupLimit, Routing, SharedExpert};
pub use parameters::{Parameter, ParameterSet, Parameters};

use wgsparse_gpu::host::shape::with_cols;
use wgsparse_gpu::{
    AnyTensor, Call, Context, DType, Error, Filler, HostWeights, Launch, Named, Op, Operator, Planner,
    Result, Tensor, TensorFault, TensorSpec, WeightTensor, distinct, row_segments, tensors,
};

use crate::parts::gemm::has_direct_loops;
use few_tokens::{FEWEST_TOKENS, FewTokens};
use many_tokens::{ManyTokens, listed};
use parameters::required;
use pre_norm::PreNorm;
use router::Router;

/// The weights that give scores.
const ROUTERS: [Parameter; 2] = [Parameter::Router, Parameter::SharedRouter];

tensors! {
    /// The tensors of one call.
    pub struct Tensors<'a>(config: &Config, x_shape: &[usize], of_parameters: Vec<TensorSpec>) {
        /// `[T, D]`. T may be several dimensions, or none; the others then have the same.
        pub x: &'a Tensor = TensorSpec::input(config.token_dtype(), &with_cols(x_shape, config.d)),
        /// Exactly those that [`Config::parameters`] lists, as [`Parameters`] of tensors or of weights.
        pub parameters: &'a dyn ParameterSet = of_parameters,
        /// The output, `[T, D]`.
        pub y: &'a Tensor = x.as_output(),
        /// `[T, k]`, i32: each token's experts. An output, best first; with [`Routing::Given`], an input.
        pub indices: &'a Tensor = config.indices(x_shape),
        /// `[T, k]`, f32: their weights, with [`Routing::Given`] and only then.
        pub weights: Option<&'a Tensor> =
            indices.is_input.then(|| TensorSpec::input(DType::F32, &indices.shape)),
    }
}

/// The tokens that go through the kernels together.
struct Microbatch<'a> {
    /// In a residual block, `x` is the norm's result, and this is the call's `x`.
    residual: Option<Tensor>,
    x: Tensor,
    y: Tensor,
    indices: Tensor,
    weights: Option<Tensor>,
    parameters: &'a dyn ParameterSet,
}

impl Microbatch<'_> {
    fn required(&self, parameter: Parameter) -> Result<&Tensor> {
        self.optional(parameter).ok_or_else(|| TensorFault::Missing.of(parameter.name()))
    }

    fn optional(&self, parameter: Parameter) -> Option<&Tensor> {
        self.parameters.parameter(parameter).map(AnyTensor::storage)
    }

    /// Binds those of `parameters` that the layer has, by their names.
    fn bind<'c, 'a>(&'a self, launch: Launch<'c, 'a>, parameters: &[Parameter]) -> Launch<'c, 'a> {
        parameters.iter().fold(launch, |launch, &parameter| {
            launch.bind_optional(parameter.name(), self.optional(parameter))
        })
    }
}

impl Config {
    /// Sets [`Config::has_f32_router`] if a router among `source` has a type that the tokens' type cannot hold.
    pub fn fit_router(&mut self, source: &Parameters<HostWeights>) {
        let mut routers = ROUTERS.iter().filter_map(|parameter| source.get(parameter));
        self.has_f32_router = self.dtype != DType::F32 && routers.any(|router| router.dtype() != self.dtype);
    }

    /// Puts a layer's parameters on the GPU. The experts' plain weights are rounded to the layer's type, and biases
    /// to f32. Rounding a router would change the choice of experts, so one that needs [`Config::has_f32_router`] is
    /// refused without it.
    pub fn upload(
        &self,
        context: &Context,
        source: &Parameters<HostWeights>,
    ) -> Result<Parameters<WeightTensor>> {
        self.check_parameters(source)?;
        self.check_routers(source)?;
        let upload = |(parameter, spec): (Parameter, TensorSpec)| {
            let weights = context.upload_weights(required(source, parameter)?, spec.dtype);
            Ok((parameter, weights.map_err(|error| error.naming(spec.name))?))
        };
        self.parameters().into_iter().map(upload).collect()
    }

    fn check_routers(&self, given: &Parameters<HostWeights>) -> Result<()> {
        let dtype = self.router_dtype();
        for (parameter, router) in given.iter().filter(|(parameter, _)| ROUTERS.contains(parameter)) {
            let is_changed = |&value: &f64| !value.is_nan() && dtype.round(value) != value;
            if router.dtype() != dtype && router.values(0..router.rows())?.iter().any(is_changed) {
                let problem = format!(
                    "rounding it from {} to {dtype} could change the routing; set `has_f32_router`",
                    router.dtype()
                );
                return Err(Error::tensor(parameter.name(), problem));
            }
        }
        Ok(())
    }

    /// Fails unless `given` has exactly the layer's parameters, in their formats and shapes.
    fn check_parameters(&self, given: &Parameters<HostWeights>) -> Result<()> {
        let wanted = self.parameters();
        if let Some(stray) =
            given.keys().find(|&stray| wanted.iter().all(|(parameter, _)| parameter != stray))
        {
            return Err(TensorFault::Unused.of(stray.name()));
        }
        wanted.iter().try_for_each(|(parameter, spec)| {
            let weights = required(given, *parameter)?;
            spec.require_weights(weights.format(), weights.shape())
        })
    }

    /// Up to this many tokens, each reads its experts by itself. Beyond, so many share an expert that a sort pays.
    /// It pays sooner where the sorted pairs take the skinny loop.
    #[doc(hidden)]
    pub fn few_tokens(&self, has_skinny_loop: bool) -> usize {
        let eighths = if has_skinny_loop && self.has_quantized_experts() { 5 } else { 10 };
        (eighths * self.experts / (8 * self.top_k.max(1))).clamp(8, 32)
    }

    fn has_quantized_experts(&self) -> bool {
        listed(self.formats).iter().all(|format| format.is_quantized())
    }
}

/// A planned mixture-of-experts layer. One plan serves every layer of the same configuration.
pub type Moe = Op<MoeKernels>;

/// The kernels of a [`Moe`].
pub struct MoeKernels(Kernels);

enum Kernels {
    /// With no expert to choose, `y` is zero.
    Idle(Filler),
    Active(Box<Paths>),
}

struct Paths {
    pre_norm: Option<PreNorm>,
    router: Option<Router>,
    /// Both by ascending tokens.
    few: Vec<FewTokens>,
    many: Vec<ManyTokens>,
    microbatch_tokens: usize,
}

impl Paths {
    fn add(&self, call: &mut Call, config: &Config, microbatch: &Microbatch) -> Result<()> {
        let few = self.few.iter().find(|few| microbatch.x.rows() <= few.most_tokens);
        let logits = self.router.as_ref().and_then(Router::logits);
        let has_logits = match &self.pre_norm {
            Some(pre_norm) => pre_norm.add(call, microbatch, logits)?,
            None => false,
        };
        if let Some(router) = &self.router {
            if !has_logits {
                router.add_logits(call, microbatch)?;
            }
            if !few.is_some_and(|few| few.routes) {
                router.add_routing(call, config, microbatch)?;
            }
        }
        let routed = self.router.as_ref().map(|router| &*router.weights);
        let weights = routed.or(microbatch.weights.as_ref()).expect("only given routing has no router");
        match few {
            Some(few) => few.add(call, config, microbatch, self.router.as_ref(), weights),
            None => {
                let many = self.many.iter().find(|many| microbatch.x.rows() <= many.most_tokens);
                many.expect("every microbatch has a path").add(call, microbatch, weights)
            }
        }
    }
}

impl Operator for MoeKernels {
    const NAME: &'static str = "moe";
    type Config = Config;
    type Tensors<'a> = Tensors<'a>;

    fn dtype(config: &Config) -> DType {
        config.dtype
    }

    fn validate(config: &Config) -> Result<()> {
        config.validate()
    }

    fn signature(config: &Config, given: &Named) -> Result<Vec<TensorSpec>> {
        let x = given.shape_up_to(Tensors::NAMES.x, config.max_tokens)?;
        Ok(Tensors::specs(config, x, config.parameters().into_iter().map(|(_, spec)| spec).collect()))
    }

    fn plan(planner: &mut Planner, config: &Config) -> Result<Self> {
        let microbatch_tokens = config.microbatch_tokens(planner)?;
        let kernels = if config.top_k.min(config.experts) == 0 {
            Kernels::Idle(Filler::constant(planner)?)
        } else {
            let few_tokens = config.few_tokens(has_direct_loops(planner)).min(microbatch_tokens);
            if microbatch_tokens <= few_tokens {
                planner.note("so few tokens take the FMA loop: reading the weights is all of their time");
            }
            let pre_norm = PreNorm::plan(planner, config, microbatch_tokens)?;
            let router = Router::plan(planner, config, microbatch_tokens)?;
            let mut many = Vec::new();
            // The skinny loop is for about two tokens an expert.
            let skinny_tokens = 2 * config.experts / config.top_k;
            let is_between = few_tokens < skinny_tokens && skinny_tokens < microbatch_tokens;
            if is_between && has_direct_loops(planner) && config.has_quantized_experts() {
                many.push(
                    planner.for_other_calls(|planner| ManyTokens::plan(planner, config, skinny_tokens))?,
                );
            }
            if microbatch_tokens > few_tokens {
                many.push(ManyTokens::plan(planner, config, microbatch_tokens)?);
            }
            Kernels::Active(Box::new(Paths {
                many,
                few: distinct([FEWEST_TOKENS.min(few_tokens), few_tokens])
                    .into_iter()
                    .map(|tokens| FewTokens::plan(planner, config, tokens, router.as_ref()))
                    .collect::<Result<_>>()?,
                pre_norm,
                router,
                microbatch_tokens,
            }))
        };
        Ok(Self(kernels))
    }

    fn dispatch(&self, config: &Config, call: &mut Call, tensors: &Tensors) -> Result<()> {
        let &Tensors { x, parameters, y, indices, weights } = tensors;
        let paths = match &self.0 {
            Kernels::Idle(filler) => return filler.zero(call, y),
            Kernels::Active(paths) => paths,
        };
        let by_token: Vec<&Tensor> = [x, y, indices].into_iter().chain(weights).collect();
        for rows in row_segments(&by_token, paths.microbatch_tokens) {
            let part = |tensor: &Tensor| tensor.row_range(rows.clone());
            let microbatch = Microbatch {
                residual: config.pre_norm.map(|_| part(x)),
                x: paths.pre_norm.as_ref().map_or_else(|| part(x), |pre_norm| pre_norm.norm.normed(&part(x))),
                y: part(y),
                indices: part(indices),
                weights: weights.map(part),
                parameters,
            };
            paths.add(call, config, &microbatch)?;
        }
        Ok(())
    }
}
