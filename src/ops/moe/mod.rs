//! A whole mixture-of-experts layer: router, top-k, sort, SwiGLU experts and their weighted sum.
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
mod parameters;
mod router;
#[cfg(test)]
mod tests;

pub use super::swiglu::Weights;
pub use config::{Activation, Config, Formats, GroupLimit, Routing, SharedExpert};
pub use parameters::{Parameter, Parameters};

use super::gemm::{Operands, Problem, Product};
use super::swiglu::{Chunk, Forward, Shape};
use super::{check_rows, operator};
use crate::gpu::{Call, Filler, Planner, Shader, row_segments};
use crate::shape::with_cols;
use crate::{Context, DType, Plan, Result, Tensor};
use few_tokens::FewTokens;
use router::Router;

/// Up to this many tokens, each reads its experts by itself; a sort would cost more than it saves.
const FEW_TOKENS: usize = 8;

impl Config {
    pub(crate) fn shape(&self) -> Shape {
        Shape {
            d: self.d,
            groups: self.experts,
            width: self.intermediate,
            choices: self.top_k,
            experts: true,
            training: false,
        }
    }
}

/// The tensors of one call.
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

/// A planned mixture-of-experts layer.
pub struct Moe {
    context: Context,
    config: Config,
    plan: Plan,
    kernels: Kernels,
}

enum Kernels {
    /// With top-k zero, `y` is zero.
    Idle(Filler),
    Active(Box<(FewTokens, Option<ManyTokens>)>),
}

struct ManyTokens {
    chunk_tokens: usize,
    logits: Product,
    router: Router,
    experts: Forward,
}

operator!(Moe, Config);

impl Moe {
    fn design(planner: &mut Planner, config: &Config) -> Result<Self> {
        config.validate()?;
        let chunk_tokens = config.shape().chunk_tokens(planner, config.max_tokens, config.experts)?;
        let kernels = if config.top_k == 0 {
            Kernels::Idle(Filler::constant(planner)?)
        } else {
            let many = (config.max_tokens > FEW_TOKENS)
                .then(|| ManyTokens::plan(planner, config, chunk_tokens))
                .transpose()?;
            Kernels::Active(Box::new((
                FewTokens::plan(planner, config, config.max_tokens.min(FEW_TOKENS))?,
                many,
            )))
        };
        Ok(Self { context: planner.context().clone(), config: config.clone(), plan: planner.plan(), kernels })
    }

    /// Records one call.
    pub fn record(&self, encoder: &mut wgpu::CommandEncoder, tensors: &Tensors) -> Result<()> {
        self.call(tensors)?.record(encoder)
    }

    pub(crate) fn call(&self, tensors: &Tensors) -> Result<Call> {
        let &Tensors { x, w_router, weights, y, indices } = tensors;
        let config @ &Config { dtype, experts, d, .. } = &self.config;
        let tokens = x.rows();
        check_rows("x", tokens, config.max_tokens)?;
        let mut call = Call::new(&self.context);
        call.input("x", x, dtype, &with_cols(x.shape(), d))?;
        call.input("w_router", w_router, dtype, &[experts, d])?;
        config.shape().check_weights(&mut call, dtype, weights)?;
        call.output("y", y, dtype, x.shape())?;
        call.output("indices", indices, DType::I32, &with_cols(x.shape(), config.top_k))?;

        let (few, many) = match &self.kernels {
            Kernels::Idle(filler) => return filler.zero(&mut call, y).map(|()| call),
            Kernels::Active(paths) => (&paths.0, paths.1.as_ref().filter(|_| tokens > FEW_TOKENS)),
        };
        for rows in row_segments(&[x, y, indices], many.map_or(FEW_TOKENS, |many| many.chunk_tokens)) {
            let [x, y, indices] = [x, y, indices].map(|tensor| tensor.row_range(rows.clone()));
            let chunk = Tensors { x: &x, y: &y, indices: &indices, ..*tensors };
            match many {
                Some(many) => many.add(&mut call, &chunk)?,
                None => few.add(&mut call, &chunk)?,
            }
        }
        Ok(call)
    }
}

impl ManyTokens {
    fn plan(planner: &mut Planner, config: &Config, chunk_tokens: usize) -> Result<Self> {
        let router_pieces = planner.pieces("w_router", &[config.experts, config.d])?;
        let shader = Shader::new("logits", "moe/logits.wgsl").spanning("w_router", router_pieces);
        let problem = Problem::new([chunk_tokens, config.experts, config.d], 1);
        let logits = Product::plan(planner, "logits", shader, Operands::default(), problem)?;
        logits.check_depth(planner, config.d)?;
        let router = Router::plan(planner, config, chunk_tokens)?;
        Ok(Self {
            chunk_tokens,
            logits,
            router,
            experts: Forward::plan(planner, config.shape(), chunk_tokens)?,
        })
    }

    fn add(&self, call: &mut Call, &Tensors { x, w_router, weights, y, indices }: &Tensors) -> Result<()> {
        call.launch(&self.logits.kernel, self.logits.tiles(x.rows(), w_router.rows()))
            .bind("x", x)
            .bind("w_router", w_router)
            .bind("logits", self.router.logits())
            .param("tokens", x.rows())
            .param("d", x.cols())
            .param("experts", w_router.rows())
            .add()?;
        let choice_weights = Some(self.router.add(call, indices)?);
        let chunk = Chunk {
            x: x.clone(),
            y: y.clone(),
            indices: Some(indices.clone()),
            activations: None,
            choice_weights,
            load: None,
        };
        self.experts.add(call, weights, &chunk)
    }
}
