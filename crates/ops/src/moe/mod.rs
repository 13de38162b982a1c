//! A whole mixture-of-experts layer: router, top-k, sort, SwiGLU experts and their weighted sum.
//!
//! The options of [`Config`] give each published family's layer, with plain or quantized weights. Such a layer takes
//! [`LayerTensors`], and the `checkpoint` feature loads one from a model's files. A plain one also takes [`Tensors`]:
//!
//! ```
//! use wgsparse::moe::{Config, Moe, Tensors, Weights};
//! use wgsparse::{Context, ContextOptions, DType, HostTensor};
//!
//! let context = Context::new(&ContextOptions::with_software_fallback())?;
//! let (tokens, experts, d, i) = (2, 16, 32, 24);
//! let random = |shape: &[usize], seed| context.upload(&HostTensor::random(DType::Bf16, shape, seed, 0.2)?);
//! let (gate, up, down) = (random(&[experts, i, d], 1)?, random(&[experts, i, d], 2)?, random(&[experts, d, i], 3)?);
//!
//! let mut config = Config::new(DType::Bf16, tokens, experts, d, i);
//! config.top_k = 4;
//! let moe = Moe::new(&context, &config)?;
//! let tensors = Tensors {
//!     x: &random(&[tokens, d], 0)?,
//!     w_router: &random(&[experts, d], 4)?,
//!     weights: Weights { gate: &gate, up: &up, down: &down },
//!     y: &context.zeros(DType::Bf16, &[tokens, d])?,
//!     indices: &context.zeros(DType::I32, &[tokens, 4])?,
//! };
//! context.submit(|encoder| moe.record(encoder, &tensors))?;
//! assert!(context.download(tensors.y)?.to_f32().iter().any(|&value| value != 0.0));
//! # Ok::<(), wgsparse::Error>(())
//! ```

mod config;
mod few_tokens;
mod logits;
mod many_tokens;
mod matvec;
mod parameters;
mod router;
#[cfg(test)]
mod tests;

pub use crate::parts::swiglu::Weights;
pub use config::{Activation, Config, Formats, GroupLimit, Routing, SharedExpert};
pub use parameters::{Parameter, Parameters, required};

use super::{check_rows, operator};
use few_tokens::{FEWEST_TOKENS, FewTokens};
use many_tokens::ManyTokens;
use router::Router;
use wgsparse_gpu::{
    Call, Context, Error, Filler, HostWeights, Launch, Plan, Planner, PreparedCall, Result, Tensor,
    TensorSpec, WeightTensor, distinct, row_segments,
};

/// The tensors of one call of a plain layer: one with a router, plain weights and no other parameter.
#[derive(Clone, Copy, Debug)]
pub struct Tensors<'a> {
    /// `[T, D]`. T may be several dimensions, or none; the outputs then have the same.
    pub x: &'a Tensor,
    /// `[E, D]`.
    pub w_router: &'a Tensor,
    /// The experts' weights.
    pub weights: Weights<'a>,
    /// The output, `[T, D]`.
    pub y: &'a Tensor,
    /// An output, `[T, k]`, i32: each token's experts, best first.
    pub indices: &'a Tensor,
}

/// The tensors of one call of any layer.
#[derive(Clone, Copy, Debug)]
pub struct LayerTensors<'a> {
    /// `[T, D]`. T may be several dimensions, or none; the others then have the same.
    pub x: &'a Tensor,
    /// Exactly those that [`Config::parameters`] lists.
    pub parameters: &'a Parameters<WeightTensor>,
    /// The output, `[T, D]`.
    pub y: &'a Tensor,
    /// `[T, k]`, i32: each token's experts. An output, best first; with [`Routing::Given`], an input.
    pub indices: &'a Tensor,
    /// `[T, k]`, f32: their weights, with [`Routing::Given`] and only then.
    pub weights: Option<&'a Tensor>,
}

/// The tokens that go through the kernels together.
struct Chunk<'a> {
    x: Tensor,
    y: Tensor,
    indices: Tensor,
    weights: Option<Tensor>,
    parameters: &'a Parameters<WeightTensor>,
}

impl Chunk<'_> {
    fn required(&self, parameter: Parameter) -> Result<&Tensor> {
        required(self.parameters, parameter).map(|weights| &weights.storage)
    }

    fn optional(&self, parameter: Parameter) -> Option<&Tensor> {
        self.parameters.get(&parameter).map(|weights| &weights.storage)
    }

    /// Binds those of `parameters` that the layer has, by their names.
    fn bind<'a>(&'a self, launch: Launch<'a>, parameters: &[Parameter]) -> Launch<'a> {
        parameters.iter().fold(launch, |launch, &parameter| {
            launch.bind_optional(parameter.name(), self.optional(parameter))
        })
    }
}

impl Config {
    /// Puts a layer's parameters on the GPU. Plain weights are rounded to the layer's type, and biases to f32.
    pub fn upload(
        &self,
        context: &Context,
        source: &Parameters<HostWeights>,
    ) -> Result<Parameters<WeightTensor>> {
        self.check_parameters(source)?;
        let upload = |(parameter, spec): (Parameter, TensorSpec)| {
            let weights = context.upload_weights(required(source, parameter)?, spec.dtype);
            Ok((parameter, weights.map_err(|error| error.naming(spec.name))?))
        };
        self.parameters().into_iter().map(upload).collect()
    }

    pub fn check_parameters(&self, given: &Parameters<HostWeights>) -> Result<()> {
        self.each_parameter(given, |spec, weights| spec.require_weights(weights.format(), weights.shape()))
    }

    /// Visits each parameter, and fails if `given` has too few or too many.
    fn each_parameter<T>(
        &self,
        given: &Parameters<T>,
        mut visit: impl FnMut(&TensorSpec, &T) -> Result<()>,
    ) -> Result<()> {
        let wanted = self.parameters();
        if let Some(stray) =
            given.keys().find(|&stray| wanted.iter().all(|(parameter, _)| parameter != stray))
        {
            return Err(Error::tensor(stray.name(), "is given, but the configuration has no use for it"));
        }
        wanted.iter().try_for_each(|(parameter, spec)| visit(spec, required(given, *parameter)?))
    }

    /// Up to this many tokens, each reads its experts by itself. Beyond, so many share an expert that a sort pays.
    pub fn few_tokens(&self) -> usize {
        (5 * self.experts / (4 * self.top_k.max(1))).clamp(8, 32)
    }
}

/// A planned mixture-of-experts layer. One plan serves every layer of the same configuration.
pub struct Moe {
    context: Context,
    config: Config,
    plan: Plan,
    kernels: Kernels,
}

enum Kernels {
    /// With no expert to choose, `y` is zero.
    Idle(Filler),
    Active(Box<Paths>),
}

struct Paths {
    router: Option<Router>,
    /// By ascending tokens.
    few: Vec<FewTokens>,
    many: Option<ManyTokens>,
    chunk_tokens: usize,
}

impl Paths {
    fn add(&self, call: &mut Call, config: &Config, chunk: &Chunk) -> Result<()> {
        let few = self.few.iter().find(|few| chunk.x.rows() <= few.most_tokens);
        if let Some(router) = &self.router {
            router.add_logits(call, chunk)?;
            if !few.is_some_and(|few| few.routes) {
                router.add_routing(call, config, chunk)?;
            }
        }
        let routed = self.router.as_ref().map(|router| &*router.weights);
        let weights = routed.or(chunk.weights.as_ref()).expect("only given routing has no router");
        match few {
            Some(few) => few.add(call, config, chunk, self.router.as_ref(), weights),
            None => self.many.as_ref().expect("every chunk has a path").add(call, chunk, weights),
        }
    }
}

operator!(Moe, Config);

impl Moe {
    fn design(planner: &mut Planner, config: &Config) -> Result<Self> {
        config.validate()?;
        let chunk_tokens = config.chunk_tokens(planner)?;
        let kernels = if config.top_k.min(config.experts) == 0 {
            Kernels::Idle(Filler::constant(planner)?)
        } else {
            let few_tokens = config.few_tokens().min(chunk_tokens);
            if chunk_tokens <= few_tokens {
                planner.note("so few tokens take the FMA loop: reading the weights is all of their time");
            }
            let router = Router::plan(planner, config, chunk_tokens)?;
            Kernels::Active(Box::new(Paths {
                many: (chunk_tokens > few_tokens)
                    .then(|| ManyTokens::plan(planner, config, chunk_tokens))
                    .transpose()?,
                few: distinct([FEWEST_TOKENS.min(few_tokens), few_tokens])
                    .into_iter()
                    .map(|tokens| FewTokens::plan(planner, config, tokens, router.as_ref()))
                    .collect::<Result<_>>()?,
                router,
                chunk_tokens,
            }))
        };
        Ok(Self { context: planner.context().clone(), config: config.clone(), plan: planner.plan(), kernels })
    }

    /// Records one call of a plain layer.
    pub fn record(&self, encoder: &mut wgpu::CommandEncoder, tensors: &Tensors) -> Result<()> {
        self.call(tensors)?.record(encoder)
    }

    /// Records one call of any layer.
    pub fn record_layer(&self, encoder: &mut wgpu::CommandEncoder, tensors: &LayerTensors) -> Result<()> {
        self.call_layer(tensors)?.record(encoder)
    }

    /// Validates and binds what [`record`](Self::record) would record, to be encoded many times.
    pub fn prepare(&self, tensors: &Tensors) -> Result<PreparedCall> {
        self.call(tensors).map(PreparedCall::from)
    }

    /// Validates and binds what [`record_layer`](Self::record_layer) would record, to be encoded many times.
    pub fn prepare_layer(&self, tensors: &LayerTensors) -> Result<PreparedCall> {
        self.call_layer(tensors).map(PreparedCall::from)
    }

    pub fn call(&self, &Tensors { x, w_router, weights, y, indices }: &Tensors) -> Result<Call> {
        use Parameter::*;
        let plain = [(Router, w_router), (Gate, weights.gate), (Up, weights.up), (Down, weights.down)];
        let parameters = &plain.map(|(parameter, tensor)| (parameter, tensor.clone().into())).into();
        self.call_layer(&LayerTensors { x, parameters, y, indices, weights: None })
    }

    pub fn call_layer(&self, tensors: &LayerTensors) -> Result<Call> {
        let (config, &LayerTensors { x, parameters, y, indices, weights }) = (&self.config, tensors);
        check_rows("x", x.rows(), config.max_tokens)?;
        let by_token: Vec<&Tensor> = [x, y, indices].into_iter().chain(weights).collect();
        let specs = config.token_tensors(x.shape());
        if specs.len() != by_token.len() {
            return Err(Error::tensor("weights", "is needed with given routing, and only then"));
        }
        let mut call = Call::new(&self.context);
        config.each_parameter(parameters, |spec, weights| call.weights(spec, weights))?;
        specs.iter().zip(&by_token).try_for_each(|(spec, tensor)| call.argument(spec, tensor))?;

        let paths = match &self.kernels {
            Kernels::Idle(filler) => return filler.zero(&mut call, y).map(|()| call),
            Kernels::Active(paths) => paths,
        };
        for rows in row_segments(&by_token, paths.chunk_tokens) {
            let part = |tensor: &Tensor| tensor.row_range(rows.clone());
            let chunk = Chunk {
                x: part(x),
                y: part(y),
                indices: part(indices),
                weights: weights.map(part),
                parameters,
            };
            paths.add(&mut call, config, &chunk)?;
        }
        Ok(call)
    }
}
