//! Rotary position embedding (RoPE), with all else that lies between a decoder's projections and its attention:
//! RMSNorm of the queries and keys, a bound on their size, and the write into the cache. It is one dispatch.
//!
//! ```
//! use wgsparse::rope::{Config, Rope, Tensors};
//! use wgsparse::{Context, ContextOptions, DType, HostTensor};
//!
//! let context = Context::new(&ContextOptions::with_software_fallback())?;
//! // One token of one head of 8, at position 2 of a cache for 4.
//! let rope = Rope::new(&context, &Config::new(DType::F32, [1, 1, 8], [4, 1], 10000.0))?;
//! let qkv = context.upload(&HostTensor::from_f32(DType::F32, &[1, 24], &[1.0; 24])?)?;
//! let zeros = |rows| context.zeros(DType::F32, &[rows, 1, 8]);
//! let tensors = Tensors {
//!     qk: &qkv.view_cols(0..16)?,
//!     v: &qkv.view_cols(16..24)?,
//!     norm: None,
//!     lengths: &context.upload(&HostTensor::from_i32(&[1], &[3])?)?,
//!     q: &zeros(1)?,
//!     keys: &zeros(4)?,
//!     values: &zeros(4)?,
//! };
//! context.submit(|encoder| rope.record(encoder, &tensors))?;
//! let key = context.download(tensors.keys)?.to_f32()[2 * 8];
//! assert!((key - (2f32.cos() - 2f32.sin())).abs() < 1e-6);
//! # Ok::<(), wgsparse::Error>(())
//! ```

mod config;
mod rotation;

pub use config::{Config, NormOver, Pairs, Tensors, frequencies};
pub(crate) use rotation::Rotation;

use serde::Serialize;
use wgsparse_gpu::{
    Call, DType, Kernel, Named, Op, Operator, Planner, Result, Scratch, Shader, TensorSpec, row_segments,
};

use crate::parts::team::Team;

/// A planned RoPE. One plan serves every layer, a prompt and each step after it.
pub type Rope = Op<RopeKernels>;

/// The kernel of a [`Rope`].
pub struct RopeKernels {
    kernel: Kernel,
    team: Team,
    rates: Scratch,
}

#[derive(Serialize)]
struct Constants {
    #[serde(flatten)]
    team: Team,
    #[serde(flatten)]
    rotation: Rotation,
}

impl Operator for RopeKernels {
    const NAME: &'static str = "rope";
    type Config = Config;
    type Tensors<'a> = Tensors<'a>;

    fn dtype(config: &Config) -> DType {
        config.dtype
    }

    fn validate(config: &Config) -> Result<()> {
        config.validate()
    }

    fn signature(config: &Config, given: &Named) -> Result<Vec<TensorSpec>> {
        given.shape_up_to(Tensors::NAMES.qk, config.max_tokens)?;
        let [tokens, _] = given.dims(Tensors::NAMES.qk, "[T, (H + G)·d]")?;
        Ok(Tensors::specs(config, tokens, config.positions_of(given)?))
    }

    fn plan(planner: &mut Planner, config: &Config) -> Result<Self> {
        let (heads, team) = (config.heads, Team::covering(config.head_size() / 8, Team::SUBGROUP_LANES));
        let shader = config.with_params(Shader::new("rope", "rope/heads.wgsl"));
        let shader = shader.constants(Constants { team, rotation: Rotation::of(config) });
        let mut largest_call = Tensors::specs(config, config.max_tokens, config.max_keys);
        largest_call.retain(|spec| spec.is_output);
        let kernel = planner.kernel(planner.spanning(shader, &largest_call)?)?;
        planner.check_loops(&kernel, &[heads], format_args!("the norm of {heads} heads"))?;
        Ok(Self { kernel, team, rates: config.plan_rates(planner)? })
    }

    fn dispatch(&self, config: &Config, call: &mut Call, tensors: &Tensors) -> Result<()> {
        // Columns of a wider tensor may span more bindings than their own shape would.
        for tokens in row_segments(&[tensors.qk, tensors.v], usize::MAX) {
            let [qk, v] = &[tensors.qk, tensors.v].map(|tensor| tensor.row_range(tokens.clone()));
            let q = &tensors.q.row_range(tokens.start * config.heads..tokens.end * config.heads);
            call.launch(&self.kernel, self.team.groups(tokens.len() * (config.heads + config.key_heads)))
                .bind_all(&Tensors { qk, v, q, ..*tensors })
                .bind("rates", &self.rates)
                .param("tokens", tokens.len())
                .param("tokens_to_end", tensors.qk.rows() - tokens.start)
                .param("positions", tensors.keys.shape()[0])
                .add()?;
        }
        Ok(())
    }
}
