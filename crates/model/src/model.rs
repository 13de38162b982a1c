//! A model on the GPU, with the cache of one sequence.

use std::path::Path;
use std::thread;

use crate::api::linear::{self, Linear};
use crate::api::{
    Checkpoint, Context, DType, Error, HostTensor, Memory, Plan, Result, Sequence, Tensor, WeightTensor,
};
use crate::decoder::{Cache, Decoder, head};
use crate::operators::Configs;
use crate::options::check_length;
use crate::upload::{is_single_threaded, joined};
use crate::weights::check_ids;
use crate::{Architecture, Options, Weights};

/// A prompt goes through in chunks of this many tokens.
pub(crate) const CHUNK: usize = 512;
/// Experts get more tokens each from a longer chunk, and so are faster. Its kernels are compiled, and its scratch memory
/// is taken, only for a prompt of more than two short chunks.
const LONG_CHUNK: usize = 4096;
/// The rows of logits that are computed at once.
const LOGIT_ROWS: usize = 128;
/// The GPU pauses between submissions, so a prompt's layers go in ever larger groups. A
/// slow GPU must still finish one before its driver loses patience.
const MOST_SUBMITTED_LAYERS: usize = 8;

/// A model on the GPU, with the cache of one sequence of tokens.
pub struct Model {
    pub(crate) context: Context,
    weights: Weights<WeightTensor>,
    pub(crate) cache: Cache,
    /// Those in the cache.
    pub(crate) tokens: Vec<u32>,
    positions: usize,
    decoder: Decoder,
    long: Long,
    /// Whether the last chunk was a long one, and its tokens.
    pub(crate) last_chunk: (bool, usize),
    head: Linear,
    /// `[1, V]`.
    pub(crate) logits: Tensor,
    /// `[chunk, 1]`: the tokens at hand. A decoding step takes the first, where the step before has left its choice.
    pub(crate) ids: Tensor,
    /// That step's calls, which are prepared once.
    step: Option<Sequence>,
}

/// The decoder for long chunks.
enum Long {
    Planned(Box<Configs>),
    Built(Box<Decoder>),
    TooLarge,
}

impl Model {
    /// Loads a Hugging Face directory, or a GGUF file or the first of its parts.
    pub fn open(context: &Context, path: impl AsRef<Path>, options: &Options) -> Result<Self> {
        Self::load(context, &Weights::read(&Checkpoint::open(path)?)?, options, |_, _| {})
    }

    /// Uploads `weights` and compiles the kernels. `progress` gets the bytes that are uploaded, and all.
    ///
    /// If the model and its cache do not fit, nothing is loaded, and the error says which context would fit.
    pub fn load(
        context: &Context,
        weights: &Weights,
        options: &Options,
        progress: impl Fn(u64, u64) + Sync,
    ) -> Result<Self> {
        let (configs, positions) = Self::configs(context, weights, options)?;
        let compile =
            || Result::<_>::Ok((Decoder::new(context, &configs)?, Linear::new(context, &configs.head)?));
        let (compiled, uploaded) = thread::scope(|scope| {
            let compiling = (!is_single_threaded(context)).then(|| scope.spawn(compile));
            let uploaded = weights.upload(context, &configs, &progress);
            (compiling.map_or_else(compile, joined), uploaded)
        });
        let ((decoder, head), architecture) = (compiled?, &weights.architecture);
        let cached =
            || context.zeros(configs.dtype, &[positions, architecture.key_heads, architecture.head_size()]);
        let layers = weights.layers.iter().map(|_| Ok([cached()?, cached()?])).collect::<Result<_>>()?;
        Ok(Self {
            context: context.clone(),
            weights: uploaded?,
            cache: Cache { layers, length: context.zeros(DType::I32, &[1])? },
            tokens: Vec::new(),
            positions,
            decoder,
            long: Long::Planned(
                Configs::new(weights, configs.dtype, LONG_CHUNK.min(positions), positions)?.into(),
            ),
            last_chunk: (false, 0),
            head,
            logits: context.zeros(DType::F32, &[1, architecture.vocabulary])?,
            ids: context.zeros(DType::I32, &[LONG_CHUNK.min(positions), 1])?,
            step: None,
        })
    }

    /// The kernels and scratch memory that [`load`](Self::load) would build, without compiling or allocating them.
    pub fn inspect(context: &Context, weights: &Weights, options: &Options) -> Result<Plan> {
        Self::configs(context, weights, options)?.0.inspect(context)
    }

    fn configs(context: &Context, weights: &Weights, options: &Options) -> Result<(Configs, usize)> {
        let (dtype, positions) = options.choose(context, weights)?;
        Ok((Configs::new(weights, dtype, CHUNK.min(positions), positions)?, positions))
    }

    /// The sizes and switches.
    pub fn architecture(&self) -> &Architecture {
        &self.weights.architecture
    }

    /// The type of the activations and the cache.
    pub fn dtype(&self) -> DType {
        self.head.config().dtype
    }

    /// The most tokens that the cache holds.
    pub fn context_length(&self) -> usize {
        self.positions
    }

    /// The tokens in the cache.
    pub fn tokens(&self) -> &[u32] {
        &self.tokens
    }

    /// Forgets all but the first `length` tokens.
    pub fn truncate(&mut self, length: usize) {
        self.tokens.truncate(length);
    }

    /// Appends `ids` to the tokens in the cache, and gives the logits after each: `[T, V]`, in f32.
    pub fn logits(&mut self, ids: &[u32]) -> Result<HostTensor> {
        check_ids(ids, self.architecture().vocabulary)?;
        check_length(self.tokens.len() + ids.len(), self.positions)?;
        let (context, vocabulary) = (self.context.clone(), self.architecture().vocabulary);
        let (linear, logits) = if ids.len() > 1 {
            let mut config: linear::Config = self.head.config().clone();
            config.max_tokens = ids.len().min(LOGIT_ROWS);
            (Linear::new(&context, &config)?, context.zeros(DType::F32, &[config.max_tokens, vocabulary])?)
        } else {
            (self.head.clone(), self.logits.clone())
        };
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(ids.len() * vocabulary * size_of::<f32>()).map_err(|error| {
            Memory::Host.exhausted(None, None, format!("the logits of {} tokens: {error}", ids.len()))
        })?;
        self.feed(ids, |model, stream| {
            for first in (0..stream.rows()).step_by(logits.rows()) {
                let stream = stream.view_rows(first..stream.rows().min(first + logits.rows()))?;
                let logits = logits.view_rows(0..stream.rows())?;
                model.submit(&head(&linear, &model.weights, &stream, &logits)?)?;
                bytes.extend_from_slice(&context.download(&logits)?.bytes());
            }
            Ok(())
        })?;
        HostTensor::from_bytes(DType::F32, &[ids.len(), vocabulary], bytes)
    }

    /// Submits `ids` in chunks. `after` gets each chunk's residual stream, before the next chunk overwrites it.
    pub(crate) fn feed(
        &mut self,
        mut ids: &[u32],
        mut after: impl FnMut(&Self, &Tensor) -> Result<()>,
    ) -> Result<()> {
        while !ids.is_empty() {
            let is_long = ids.len() > 2 * CHUNK && self.build_long()?;
            let (chunk, rest) = ids.split_at(ids.len().min(if is_long { LONG_CHUNK } else { CHUNK }));
            self.write_ids(chunk)?;
            if chunk.len() == 1 {
                let step = self.step()?;
                self.submit(&step)?;
            } else {
                self.start_chunk(is_long, chunk.len())?;
                self.submit_chunk(self.tokens.len() + chunk.len())?;
            }
            self.tokens.extend(chunk);
            after(self, &self.last_decoder().stream(chunk.len())?)?;
            ids = rest;
        }
        Ok(())
    }

    pub(crate) fn write_ids(&self, ids: &[u32]) -> Result<()> {
        // They are within the vocabulary, and so within i32.
        let signed: Vec<_> = ids.iter().map(|id| id.cast_signed()).collect();
        self.context.write_rows(&self.ids, 0, &HostTensor::from_i32(&[ids.len(), 1], &signed)?)
    }

    /// Says whether there is a decoder for long chunks. Short ones give the same result, so it need not fit.
    fn build_long(&mut self) -> Result<bool> {
        if let Long::Planned(configs) = &self.long {
            self.long = match Decoder::new(&self.context, configs) {
                Err(Error::OutOfMemory(_) | Error::Unsupported(_)) => Long::TooLarge,
                decoder => Long::Built(decoder?.into()),
            };
        }
        Ok(matches!(self.long, Long::Built(_)))
    }

    fn start_chunk(&mut self, is_long: bool, tokens: usize) -> Result<()> {
        self.last_chunk = (is_long, tokens);
        self.context
            .write(&self.cache.length, &HostTensor::from_i32(&[1], &[(self.tokens.len() + tokens) as i32])?)
    }

    pub(crate) fn last_decoder(&self) -> &Decoder {
        match (&self.long, self.last_chunk) {
            (Long::Built(long), (true, _)) => long,
            _ => &self.decoder,
        }
    }

    /// The calls that take the first of `ids` through the model at the next position. They must be submitted before any others.
    pub(crate) fn step(&mut self) -> Result<Sequence> {
        self.start_chunk(false, 1)?;
        let step = match self.step.take() {
            Some(step) => step,
            None => self.layer_calls(1)?.into_iter().flatten().collect(),
        };
        Ok(self.step.insert(step).clone())
    }

    /// The calls for the chunk that was last started.
    fn forward(&self, length: usize, emit: impl FnMut(Sequence) -> Result<()>) -> Result<()> {
        self.last_decoder().forward(
            &self.weights,
            &self.cache,
            &self.ids.view_rows(0..self.last_chunk.1)?,
            length,
            emit,
        )
    }

    fn submit(&self, calls: &Sequence) -> Result<()> {
        self.context.submit(|encoder| {
            calls.record(encoder);
            Ok(())
        })
    }

    fn submit_chunk(&self, length: usize) -> Result<()> {
        let (mut waiting, mut layers, mut submitted) = (Sequence::new(), 0, 0);
        self.forward(length, |calls| {
            waiting.extend(calls);
            layers += 1;
            if layers - submitted >= (submitted / 2).min(MOST_SUBMITTED_LAYERS)
                || layers == self.weights.layers.len()
            {
                submitted = layers;
                self.submit(&std::mem::take(&mut waiting))?;
            }
            Ok(())
        })
    }

    /// Each layer's calls for the chunk that was last started.
    pub(crate) fn layer_calls(&self, length: usize) -> Result<Vec<Sequence>> {
        let mut layers = Vec::new();
        self.forward(length, |calls| {
            layers.push(calls);
            Ok(())
        })?;
        Ok(layers)
    }

    /// The calls that leave the logits after the last chunk's last token in `logits`.
    pub(crate) fn last_head(&self) -> Result<Sequence> {
        let (_, tokens) = self.last_chunk;
        let last = self.last_decoder().stream(tokens)?.view_rows(tokens.saturating_sub(1)..tokens)?;
        head(&self.head, &self.weights, &last, &self.logits)
    }
}

impl std::fmt::Debug for Model {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (layers, used) = (self.weights.layers.len(), self.tokens.len());
        write!(f, "Model({layers} layers in {}, {used} of {} tokens)", self.dtype(), self.positions)
    }
}
