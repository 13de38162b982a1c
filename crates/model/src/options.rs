//! A model's type and context, and whether it fits the GPU with those. Nothing is loaded for that.

use crate::Weights;
use crate::api::{Context, DType, Error, Memory, Result};
use crate::model::CHUNK;
use crate::operators::Configs;
use crate::weights::check_ids;

/// A default context has at most this many positions, since a cache takes its memory at once.
const LONGEST_DEFAULT: usize = 32768;
/// One layer's keys then also fit the smallest binding that a device may have.
const SMALLEST_BINDING_BYTES: usize = 128 << 20;
/// One part in this many of the memory is left to the driver and to other programs, and by default one in that many.
const SPARE_SHARE: u64 = 16;
const DEFAULT_SPARE_SHARE: u64 = 8;

/// How a model is loaded.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// The type of the activations, the cache and plain weights. By default it is bf16 where matrix units take that, else
    /// f16 where they take that, else [the model's own](Weights::own_dtype). The residual stream and the logits are f32.
    pub dtype: Option<DType>,
    /// The tokens that the cache holds. By default they are the model's own, at most 32768, and fewer if those do not fit.
    pub context: Option<usize>,
}

impl Options {
    /// The same with the defaults for this model and device filled in, or the error that the model does not fit.
    pub fn resolve(&self, context: &Context, weights: &Weights) -> Result<Self> {
        self.choose(context, weights)
            .map(|(dtype, positions)| Self { dtype: Some(dtype), context: Some(positions) })
    }

    /// Refuses a prompt that the loaded model would refuse, so that the loading can be spared.
    pub fn check_prompt(&self, weights: &Weights, prompt: &[u32]) -> Result<()> {
        check_prompt(prompt, weights.architecture.vocabulary, self.context.unwrap_or(usize::MAX))
    }

    pub(crate) fn choose(&self, context: &Context, weights: &Weights) -> Result<(DType, usize)> {
        let dtype = choose_dtype(context, weights, self)?;
        Ok((dtype, choose_positions(context, weights, dtype, self.context)?))
    }
}

pub(crate) fn check_prompt(prompt: &[u32], vocabulary: usize, positions: usize) -> Result<()> {
    if prompt.is_empty() {
        return Err(Error::invalid("the prompt is empty; a model needs a token to continue from"));
    }
    check_ids(prompt, vocabulary).and(check_length(prompt.len(), positions))
}

pub(crate) fn check_length(tokens: usize, positions: usize) -> Result<()> {
    if tokens <= positions {
        return Ok(());
    }
    let problem = format!("the prompt has {tokens} tokens, but the context holds {positions}");
    Err(Error::invalid(format!("{problem}; shorten it, or raise --context")))
}

/// The type that `options` ask for, or else the fastest on this device, or else the model's own.
fn choose_dtype(context: &Context, weights: &Weights, options: &Options) -> Result<DType> {
    let on_matrices = [DType::Bf16, DType::F16].into_iter().find(|&dtype| context.has_matrices_for(dtype));
    let dtype = options.dtype.or(on_matrices).unwrap_or(weights.own_dtype());
    match DType::FLOATS.contains(&dtype) {
        true => Ok(dtype),
        false => Err(Error::invalid(format!("a model runs in f32, f16 or bf16, not {dtype}"))),
    }
}

impl Weights {
    /// The type of the embedding. For a quantized one it is f16, as its scales are.
    pub fn own_dtype(&self) -> DType {
        if self.embedding.format().is_quantized() { DType::F16 } else { self.embedding.dtype() }
    }
}

/// The cache's positions: those that `wanted` asks for if they fit, or else as many as leave room to spare.
fn choose_positions(
    context: &Context,
    weights: &Weights,
    dtype: DType,
    wanted: Option<usize>,
) -> Result<usize> {
    if wanted == Some(0) {
        return Err(Error::invalid("the context must hold one token or more"));
    }
    let key_bytes = (weights.architecture.qkv_widths()[1] * dtype.size()).max(1);
    let position_bytes = 2 * key_bytes as u64 * weights.layers.len().max(1) as u64;
    let usual = weights
        .architecture
        .max_positions
        .min(LONGEST_DEFAULT)
        .min(SMALLEST_BINDING_BYTES / key_bytes)
        .max(1);
    let positions = wanted.unwrap_or(usual);
    let Some(memory) = context.memory_bytes() else { return Ok(positions) };

    // The scratch memory hardly depends on the context, and an absurd one must not get as far as planning.
    let configs = Configs::new(weights, dtype, CHUNK.min(positions), positions.min(usual))?;
    let (weight_bytes, scratch_bytes) = (weights.gpu_bytes(&configs)?, scratch_bytes(context, &configs)?);
    let free = memory.saturating_sub(context.allocated_bytes());
    let fitting = |spare_share: u64| {
        let room = (free - free / spare_share).saturating_sub(weight_bytes + scratch_bytes);
        usize::try_from(room / position_bytes).unwrap_or(usize::MAX)
    };
    let most = fitting(SPARE_SHARE);
    match wanted {
        None if most > 0 => return Ok(fitting(DEFAULT_SPARE_SHARE).max(most.min(CHUNK)).min(usual)),
        Some(positions) if positions <= most => return Ok(positions),
        _ => {}
    }
    let cache_bytes = position_bytes.saturating_mul(positions as u64);
    let remedy = match most {
        0 => "no context would fit; use a smaller or more quantized model".into(),
        most => format!("--context {most} would fit"),
    };
    let message = format!(
        "the model needs {} for its weights, {} for a cache of {positions} tokens and {} of scratch, but the GPU has {} \
         for it; {remedy}",
        in_units(weight_bytes),
        in_units(cache_bytes),
        in_units(scratch_bytes),
        in_units(free - free / SPARE_SHARE),
    );
    let needed = cache_bytes.saturating_add(weight_bytes + scratch_bytes);
    Err(Memory::Gpu.exhausted(Some(needed), Some(free), message))
}

/// The operators' scratch memory, the tensors between them, and the logits of one token.
fn scratch_bytes(context: &Context, configs: &Configs) -> Result<u64> {
    let (architecture, [q, k, v]) = (&configs.architecture, configs.architecture.qkv_widths());
    let experts: usize = configs.layers.iter().map(|layer| layer.ffn.top_k.next_multiple_of(4)).sum();
    let token_bytes = 4 * (2 * architecture.d + experts) + (3 * q + k + v) * configs.dtype.size();
    let own = configs.tokens * token_bytes + 4 * architecture.vocabulary;
    Ok(configs.inspect(context)?.scratch_bytes + own as u64)
}

fn in_units(bytes: u64) -> String {
    match bytes as f64 {
        bytes @ 1e9.. => format!("{:.2} GB", bytes / 1e9),
        bytes => format!("{:.2} MB", bytes / 1e6),
    }
}
