//! MoE layers of published models, from Hugging Face directories and GGUF files.
//!
//! Opening a checkpoint and taking a layer read only its configuration and headers. The weights stay in the
//! files until their rows are asked for. `docs/checkpoints.md` lists the models and formats.
//!
//! ```
//! use wgsparse::checkpoint::Checkpoint;
//! use wgsparse::moe::{LayerTensors, Moe};
//! use wgsparse::{Context, ContextOptions, DType, HostTensor};
//! # let path = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/checkpoints/qwen3moe_q4_k_m.gguf");
//!
//! let context = Context::new(&ContextOptions::with_software_fallback())?;
//! // Layer 1, for one token at a time.
//! let (config, stored) = Checkpoint::open(path)?.layer(1, DType::Bf16, 1)?;
//! let tensors = LayerTensors {
//!     x: &context.upload(&HostTensor::random(DType::Bf16, &[config.d], 0, 1.0)?)?,
//!     parameters: &config.upload(&context, &stored)?,
//!     y: &context.zeros(DType::Bf16, &[config.d])?,
//!     indices: &context.zeros(DType::I32, &[config.top_k])?,
//!     weights: None,
//! };
//! let moe = Moe::new(&context, &config)?;
//! context.submit(|encoder| moe.record_layer(encoder, &tensors))?;
//! assert!(context.download(tensors.y)?.to_f32().iter().any(|&value| value != 0.0));
//! # Ok::<(), wgsparse::Error>(())
//! ```

mod config_json;
mod directory;
mod families;
mod file;
pub(crate) mod gguf;
mod layer;
mod matrices;
mod naming;
pub mod safetensors;
mod settings;
mod stack;
mod stored;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::fmt;
use std::path::{Path, PathBuf};
use wgsparse_gpu::with;

pub(crate) use file::unrecognised;
pub(crate) use stored::{Entry, Kind};

use file::fault;
use naming::{Layers, Naming};
use stored::Store;
use wgsparse_gpu::{DType, HostWeights, Result};
use wgsparse_ops::moe::{Config, Parameters};

/// What a directory and a GGUF file both give.
struct Model {
    family: &'static str,
    layers: usize,
    /// Of every MoE layer, but for the type, the tokens and what its tensors show.
    config: Config,
    /// Whether the tensors alone say if there is a selection bias.
    may_have_selection_bias: bool,
    naming: &'static Naming,
    store: Box<dyn Store>,
}

/// An opened model. Its files must not change while it, or any weights from it, are in use.
pub struct Checkpoint {
    path: PathBuf,
    model: Model,
    layers: Layers,
}

impl Checkpoint {
    /// Opens a Hugging Face directory, or a GGUF file or the first of its parts.
    ///
    /// A model whose router or quantization is not known is an [`Error::File`](wgsparse_gpu::Error::File) that lists
    /// the known ones. A directory's shards are opened only by the layers that need them.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let model = if path.is_dir() { directory::open(path)? } else { gguf::open(path)? };
        let layers = model.naming.find_layers(&*model.store, model.layers);
        Ok(Self { path: path.to_owned(), model, layers })
    }

    /// The `model_type` of a directory, or the architecture of a GGUF file.
    pub fn family(&self) -> &str {
        self.model.family
    }

    /// The number of layers, dense ones included.
    pub fn layers(&self) -> usize {
        self.model.layers
    }

    /// Every file that may be read. Shards that are absent are listed too.
    pub fn paths(&self) -> Vec<PathBuf> {
        self.model.store.paths()
    }

    /// The configuration of a MoE layer, counted from zero, and the parameters that it lists.
    ///
    /// Plain parameters keep the type that they are stored in, whatever `dtype` is.
    pub fn layer(
        &self,
        index: usize,
        dtype: DType,
        max_tokens: usize,
    ) -> Result<(Config, Parameters<HostWeights>)> {
        dtype.require_float()?;
        self.require_moe(index)?;
        let config = with!(self.model.config.clone(), dtype, max_tokens);
        layer::load(&self.path, &self.model, format!("{}{index}.", self.layers.prefix), config)
    }

    fn require_moe(&self, index: usize) -> Result<()> {
        let Layers { moe, dense, .. } = &self.layers;
        let problem = if moe.contains(&index) {
            return Ok(());
        } else if index >= self.layers() {
            format!("there is no layer {index}; the layers are 0 to {}", self.layers() - 1)
        } else if dense.contains(&index) {
            format!("layer {index} is dense")
        } else {
            format!("layer {index} has no router, which would be {}", self.model.naming.routers.join(" or "))
        };
        Err(fault(&self.path, format!("{problem}; MoE layers: {}", list_runs(moe))))
    }
}

impl fmt::Debug for Checkpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Checkpoint({:?}, {}, {} layers)", self.path, self.family(), self.layers())
    }
}

/// As in "1, 3 to 60".
fn list_runs(numbers: &BTreeSet<usize>) -> String {
    let numbers: Vec<_> = numbers.iter().copied().collect();
    let describe = |run: &[usize]| match run {
        [first, .., last] => format!("{first} to {last}"),
        _ => run[0].to_string(),
    };
    let runs: Vec<_> = numbers.chunk_by(|a, b| a + 1 == *b).map(describe).collect();
    if runs.is_empty() { "none".to_owned() } else { runs.join(", ") }
}
