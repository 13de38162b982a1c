//! The choice of a model's next token from its logits: the best one, or a draw with a temperature, top-k and top-p.
//!
//! The token stays on the GPU, where the next step's embedding can read it.
//!
//! ```
//! use wgsparse::sample::{Config, Sampler, Sampling, Tensors};
//! use wgsparse::{Context, ContextOptions, DType, HostTensor};
//!
//! let context = Context::new(&ContextOptions::with_software_fallback())?;
//! let logits = context.upload(&HostTensor::from_f32(DType::F32, &[4], &[0.5, 2.0, -1.0, 1.9])?)?;
//! let (counter, token) = (context.zeros(DType::I32, &[1])?, context.zeros(DType::I32, &[1])?);
//!
//! let mut sampling = Sampling::with_temperature(0.8);
//! sampling.top_k = Some(2);
//! let sampler = Sampler::new(&context, &Config::new(4, sampling))?;
//! context.submit(|encoder| sampler.record(encoder, &Tensors { logits: &logits, counter: &counter, token: &token }))?;
//! assert!([1, 3].contains(&context.download(&token)?.to_i32()[0]));
//! # Ok::<(), wgsparse::Error>(())
//! ```

use serde::{Deserialize, Serialize};
use wgsparse_gpu::{
    Call, DType, Error, Kernel, Named, Op, Operator, Planner, Result, Shader, Tensor, TensorSpec, tensors,
};

use crate::parts::team::Team;

/// The most threads that `lib/reduce.wgsl` reduces without subgroups.
const MOST_THREADS: usize = 512;
/// The logits that a thread takes in one trip.
const TRIP_LOGITS: usize = 16;
/// The kernel counts tokens in f32.
const LARGEST_VOCABULARY: usize = 1 << 24;

/// How a token is chosen. The default is the best one; of equals, the lowest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Sampling {
    /// The divisor of the logits. At 0 the best token is chosen, and the other fields have no effect.
    pub temperature: f32,
    /// Keeps this many of the best tokens, and any that tie with the last.
    pub top_k: Option<usize>,
    /// Of those, keeps the fewest best whose probabilities add up to this share, and any that tie with the last.
    pub top_p: Option<f32>,
    /// With a call's `counter`, it decides the draw.
    pub seed: u32,
}

impl Sampling {
    /// A draw from all tokens, with the seed 0.
    pub fn with_temperature(temperature: f32) -> Self {
        Self { temperature, ..Self::default() }
    }

    /// Refuses settings that have no meaning.
    pub fn validate(&self) -> Result<()> {
        let Self { temperature, top_k, top_p, .. } = *self;
        if !(temperature.is_finite() && temperature >= 0.0) {
            return Err(Error::invalid(format!(
                "the temperature must be 0 or more, and finite, not {temperature}"
            )));
        }
        if top_k == Some(0) {
            return Err(Error::invalid("top-k must keep one token or more"));
        }
        match top_p.filter(|share| !(*share > 0.0 && *share <= 1.0)) {
            Some(share) => Err(Error::invalid(format!("top-p must be above 0 and at most 1, not {share}"))),
            None => Ok(()),
        }
    }
}

/// What a [`Sampler`] is planned for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Config {
    /// The number V of logits, from 1 to 2²⁴.
    pub vocabulary: usize,
    /// The rule.
    pub sampling: Sampling,
}

impl Config {
    /// A choice among this many tokens.
    pub fn new(vocabulary: usize, sampling: Sampling) -> Self {
        Self { vocabulary, sampling }
    }
}

tensors! {
    /// The tensors of one call.
    pub struct Tensors<'a>(config: &Config) {
        /// `[V]`, in f32. A token whose logit is −∞ is never chosen.
        pub logits: &'a Tensor = TensorSpec::input(DType::F32, &[config.vocabulary]),
        /// `[1]`, in i32: a number that differs from draw to draw, such as the token's position.
        pub counter: &'a Tensor = TensorSpec::input(DType::I32, &[1]),
        /// The output, `[1]`, in i32. It is −1 if a logit is NaN or +∞, or if all are −∞.
        pub token: &'a Tensor = counter.as_output(),
    }
}

/// A planned choice of a token.
pub type Sampler = Op<SamplerKernels>;

/// The kernel of a [`Sampler`].
pub struct SamplerKernels(Kernel);

#[derive(Serialize)]
struct Constants {
    #[serde(flatten)]
    team: Team,
    draws: bool,
    has_top_k: bool,
    has_top_p: bool,
}

impl Operator for SamplerKernels {
    const NAME: &'static str = "sample";
    type Config = Config;
    type Tensors<'a> = Tensors<'a>;

    fn dtype(_: &Config) -> DType {
        DType::F32
    }

    fn validate(&Config { vocabulary, sampling }: &Config) -> Result<()> {
        if !(1..=LARGEST_VOCABULARY).contains(&vocabulary) {
            let problem = format!("a vocabulary has from 1 to {LARGEST_VOCABULARY} tokens, not {vocabulary}");
            return Err(Error::invalid(problem));
        }
        sampling.validate()
    }

    fn signature(config: &Config, _: &Named) -> Result<Vec<TensorSpec>> {
        Ok(Tensors::specs(config))
    }

    fn plan(planner: &mut Planner, &Config { vocabulary, sampling }: &Config) -> Result<Self> {
        let draws = sampling.temperature > 0.0;
        let top_k = sampling.top_k.filter(|&count| draws && count < vocabulary);
        let top_p = sampling.top_p.filter(|&share| draws && share < 1.0);
        let threads = 1 << planner.capabilities().workgroup_threads.min(MOST_THREADS).ilog2();
        let team = Team { lanes: threads, threads };
        let shader = Shader::new("sample", "sample/token.wgsl")
            .constants(Constants { team, draws, has_top_k: top_k.is_some(), has_top_p: top_p.is_some() })
            .param("vocabulary", vocabulary)
            // It stays finite, since it multiplies the best token's zero.
            .param("inverse_temperature", sampling.temperature.recip().min(f32::MAX))
            .param("top_k", top_k.unwrap_or(vocabulary) as f32)
            .param("top_p", top_p.map_or(1.0, |share| share.max(f32::MIN_POSITIVE)));
        let kernel = planner.kernel(shader)?;
        let trips = vocabulary.div_ceil(TRIP_LOGITS * threads);
        planner.check_loops(&kernel, &[trips], format_args!("a choice among {vocabulary} tokens"))?;
        Ok(Self(kernel))
    }

    fn dispatch(&self, config: &Config, call: &mut Call, tensors: &Tensors) -> Result<()> {
        call.launch(&self.0, 1).bind_all(tensors).param("seed", config.sampling.seed).add()
    }
}
