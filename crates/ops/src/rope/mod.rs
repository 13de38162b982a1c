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

pub use config::{Config, NormOver, Pairs, Tensors, frequencies};

use serde::Serialize;
use std::f64::consts::TAU;
use wgsparse_gpu::{
    Call, DType, Error, HostTensor, Kernel, Named, Op, Operator, Planner, Result, Scratch, Shader,
    TensorSpec, row_segments,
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
    heads: usize,
    key_heads: usize,
    head_size: usize,
    pairs_halves: bool,
    norm: Option<NormOver>,
    clips: bool,
}

/// The table of `shaders/rope/angles.wgsl`.
fn rates(config: &Config) -> Result<HostTensor> {
    let (d, pairs) = (config.head_size(), config.frequencies.len());
    let phase = |element: usize| {
        let (pair, is_first) = match config.pairs {
            Pairs::Halves => (element % pairs, element < pairs),
            Pairs::Neighbours => (element / 2, element.is_multiple_of(2)),
        };
        let turns = config.frequencies[pair] / if is_first { -TAU } else { TAU };
        turns.rem_euclid(1.0) * 2f64.powi(32)
    };
    let wholes = (0..d).map(|element| phase(element) as u64 as u32);
    let fractions = (0..d).map(|element| (phase(element).fract() as f32).to_bits());
    HostTensor::from_i32(&[2, d], &wholes.chain(fractions).map(u32::cast_signed).collect::<Vec<_>>())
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
        let [positions, ..] = given.dims::<3>(Tensors::NAMES.keys, "[N, G, d]")?;
        if positions > config.max_keys {
            let problem =
                format!("has {positions} positions, but the plan allows at most {}", config.max_keys);
            return Err(Error::tensor(Tensors::NAMES.keys, problem));
        }
        Ok(Tensors::specs(config, tokens, positions))
    }

    fn plan(planner: &mut Planner, config: &Config) -> Result<Self> {
        let (Config { heads, key_heads, .. }, head_size) = (config, config.head_size());
        let (team, (norm, epsilon)) =
            (Team::covering(head_size / 8, Team::SUBGROUP_LANES), config.norm.unzip());
        let constants = Constants {
            team,
            heads: *heads,
            key_heads: *key_heads,
            head_size,
            pairs_halves: config.pairs == Pairs::Halves,
            norm,
            clips: config.clip.is_some(),
        };
        let shader = Shader::new("rope", "rope/heads.wgsl")
            .constants(constants)
            .param("epsilon", epsilon.unwrap_or_default())
            .param("magnitude", config.magnitude)
            .param("clip", config.clip.unwrap_or_default());
        let mut largest_call = Tensors::specs(config, config.max_tokens, config.max_keys);
        largest_call.retain(|spec| spec.is_output);
        let kernel = planner.kernel(planner.spanning(shader, &largest_call)?)?;
        planner.check_loops(&kernel, &[*heads], format_args!("the norm of {heads} heads"))?;
        Ok(Self { kernel, team, rates: planner.constant("rates", rates(config)?)? })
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
