//! A decoding step's attention: for one new token of one sequence, [RoPE](crate::rope) with the cache's write, and then
//! causal [attention](crate::attention) over that cache.
//!
//! It gives what those two operators give. It is two short dispatches at every length, and the work follows the length on
//! the GPU, so one prepared call serves every step.
//!
//! ```
//! use wgsparse::decode_attention::{Config, DecodeAttention, Tensors};
//! use wgsparse::{Context, ContextOptions, DType, HostTensor, rope};
//!
//! let context = Context::new(&ContextOptions::with_software_fallback())?;
//! // One head of 8, and a cache for 100 positions.
//! let config = Config::new(rope::Config::new(DType::F32, [1, 1, 8], [100, 1], 10000.0));
//! let qkv = context.upload(&HostTensor::from_f32(DType::F32, &[1, 24], &[3.0; 24])?)?;
//! let tensors = Tensors {
//!     qk: &qkv.view_cols(0..16)?,
//!     v: &qkv.view_cols(16..24)?,
//!     norm: None,
//!     lengths: &context.upload(&HostTensor::from_i32(&[1], &[1])?)?,
//!     keys: &context.zeros(DType::F32, &[100, 1, 8])?,
//!     values: &context.zeros(DType::F32, &[100, 1, 8])?,
//!     sinks: None,
//!     o: &context.zeros(DType::F32, &[1, 8])?,
//! };
//! let attention = DecodeAttention::new(&context, &config)?;
//! context.submit(|encoder| attention.record(encoder, &tensors))?;
//! // The first token sees only its own value.
//! assert_eq!(context.download(tensors.o)?.to_f32(), [3.0; 8]);
//! # Ok::<(), wgsparse::Error>(())
//! ```

use serde::{Deserialize, Serialize};
use wgsparse_gpu::{
    Call, DType, Error, Kernel, Named, Op, Operator, Planner, Result, Scratch, Shader, Tensor, TensorSpec,
    tensors,
};

use crate::parts::team::Team;
use crate::rope::{self, Rotation};

const THREADS: usize = 256;
/// The most keys of a step, and the most bytes that they take of shared memory. All then fits WebGPU's 16 KiB.
const LONGEST_STEP: usize = 32;
const TILE_BYTES: usize = 8704;
/// Two for each core of a large GPU.
const WANTED_WORKGROUPS: usize = 264;
/// The team that reduces the splits has a lane for each.
const REDUCING: Team = Team { lanes: 64, threads: 128 };

/// What a [`DecodeAttention`] is planned for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Config {
    /// The type, the sizes and the rotation. Its `max_tokens` has no effect.
    pub rope: rope::Config,
    /// The factor of q·k; 1/√d without one.
    pub scale: Option<f32>,
    /// The positions that the token sees, its own included, if it does not see all.
    pub window: Option<usize>,
    /// Whether each call gives `sinks`.
    pub has_sinks: bool,
}

impl Config {
    /// Attention over all positions, without sinks.
    pub fn new(rope: rope::Config) -> Self {
        Self { rope, scale: None, window: None, has_sinks: false }
    }
}

tensors! {
    /// The tensors of one call. The first six are those of [`rope::Tensors`], for one token.
    pub struct Tensors<'a>(config: &Config, positions: usize) {
        /// `[1, (H + G)·d]`.
        pub qk: &'a Tensor = config.rope.qk_spec(1),
        /// `[1, G·d]`.
        pub v: &'a Tensor = config.rope.v_spec(1),
        /// With a norm, and only then.
        pub norm: Option<&'a Tensor> = config.rope.norm_spec(),
        /// `[1]`, in i32: the positions L with this token, which stands at L − 1. It is clamped to 1..=N.
        pub lengths: &'a Tensor = TensorSpec::input(DType::I32, &[1]),
        /// `[N, G, d]`, with N at least 1. The call writes the token's position, and reads those before it.
        pub keys: &'a Tensor = config.rope.cache_spec(positions),
        /// Likewise.
        pub values: &'a Tensor = keys.clone(),
        /// One more score for each head, `[H]` in f32, with [`Config::has_sinks`] and only then.
        pub sinks: Option<&'a Tensor> = config.has_sinks.then(|| TensorSpec::input(DType::F32, &[config.rope.heads])),
        /// The output, `[1, H·d]`.
        pub o: &'a Tensor = TensorSpec::output(config.rope.dtype, &[1, config.rope.heads * config.rope.head_size()]),
    }
}

/// A planned decoding step's attention. One plan serves every layer of the same configuration.
pub type DecodeAttention = Op<DecodeAttentionKernels>;

/// The kernels of a [`DecodeAttention`].
pub struct DecodeAttentionKernels {
    /// With its workgroups.
    partial: (Kernel, usize),
    reduce: Kernel,
    rates: Scratch,
    partials: Scratch,
}

#[derive(Clone, Copy, Serialize)]
struct Constants {
    #[serde(flatten)]
    rotation: Rotation,
    #[serde(flatten)]
    team: Team,
    /// The workgroups that share out the query heads of one key head.
    packs: usize,
    splits: usize,
    step: usize,
    has_sinks: bool,
}

impl Operator for DecodeAttentionKernels {
    const NAME: &'static str = "decode-attention";
    type Config = Config;
    type Tensors<'a> = Tensors<'a>;

    fn dtype(config: &Config) -> DType {
        config.rope.dtype
    }

    fn validate(config: &Config) -> Result<()> {
        config.rope.validate()?;
        let mut attention = config.rope.attention();
        (attention.scale, attention.window) = (config.scale, config.window);
        attention.validate()
    }

    fn signature(config: &Config, given: &Named) -> Result<Vec<TensorSpec>> {
        match config.rope.positions_of(given)? {
            0 => Err(Error::tensor(Tensors::NAMES.keys, "has no position for the token")),
            positions => Ok(Tensors::specs(config, positions)),
        }
    }

    fn plan(planner: &mut Planner, config: &Config) -> Result<Self> {
        let (rope @ &rope::Config { dtype, heads, key_heads, max_keys, .. }, d) =
            (&config.rope, config.rope.head_size());
        let team = Team { lanes: (d / 4).next_power_of_two().max(LONGEST_STEP), threads: THREADS };
        let packs = (heads / key_heads).div_ceil(THREADS / team.lanes).max(1);
        let step = LONGEST_STEP.min(1 << (TILE_BYTES / (4 * dtype.size() * ((d / 4) | 1))).ilog2());
        // A software adapter has few cores, and pays for each workgroup.
        let wanted =
            if planner.capabilities().software { 4 } else { WANTED_WORKGROUPS / (key_heads * packs) };
        let splits = wanted.clamp(2, REDUCING.lanes);
        let constants = Constants {
            rotation: Rotation::of(rope),
            team,
            packs,
            splits,
            step,
            has_sinks: config.has_sinks,
        };

        let window = config.window.unwrap_or(max_keys).min(max_keys);
        let shader = rope
            .with_params(Shader::new("decode attention", "decode_attention/partial.wgsl"))
            .constants(constants)
            .param("window", window)
            .param("scale", config.scale.unwrap_or((d as f32).sqrt().recip()));
        let partial = planner.kernel(planner.spanning(shader, &Tensors::specs(config, max_keys))?)?;
        let steps = window.div_ceil((splits - 1) * step);
        let trips = [steps.max(heads), steps * (d / 8).max(step / 8)];
        planner.check_loops(&partial, &trips, format_args!("attention over {window} positions"))?;

        let shader = Shader::new("decode attention reduce", "decode_attention/reduce.wgsl");
        Ok(Self {
            partial: (partial, key_heads * packs * splits),
            reduce: planner.kernel(
                shader.constants(Constants { team: REDUCING, ..constants }).param("window", window),
            )?,
            rates: rope.plan_rates(planner)?,
            partials: planner.scratch("partial sums", DType::F32, &[heads * splits, d + 4])?,
        })
    }

    fn dispatch(&self, _: &Config, call: &mut Call, tensors: &Tensors) -> Result<()> {
        let reduce = (&self.reduce, REDUCING.groups(tensors.o.cols() / 8));
        [(&self.partial.0, self.partial.1), reduce].into_iter().try_for_each(|(kernel, workgroups)| {
            let launch =
                call.launch(kernel, workgroups).bind_all(tensors).param("positions", tensors.keys.shape()[0]);
            launch.bind("rates", &self.rates).bind("partials", &self.partials).add()
        })
    }
}
