//! Published models, from Hugging Face directories and GGUF files.
//!
//! A [`Checkpoint`] gives any tensor, the keys of the configuration, and whole MoE layers. The weights stay in
//! the files until their rows are asked for. `docs/checkpoints.md` lists the models and formats.
//!
//! ```
//! # mod wgsparse { pub use {wgsparse_formats::checkpoint, wgsparse_gpu::*, wgsparse_ops::moe}; }
//! use wgsparse::checkpoint::Checkpoint;
//! use wgsparse::moe::{Moe, Tensors};
//! use wgsparse::{Context, ContextOptions, DType, HostTensor};
//! # let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/data/checkpoints/qwen3moe_q4_k_m.gguf");
//!
//! let context = Context::new(&ContextOptions::with_software_fallback())?;
//! // Layer 1, for one token at a time.
//! let (config, stored) = Checkpoint::open(path)?.layer(1, DType::Bf16, 1)?;
//! let tensors = Tensors {
//!     x: &context.upload(&HostTensor::random(DType::Bf16, &[config.d], 0, 1.0)?)?,
//!     parameters: &config.upload(&context, &stored)?,
//!     y: &context.zeros(DType::Bf16, &[config.d])?,
//!     indices: &context.zeros(DType::I32, &[config.top_k])?,
//!     weights: None,
//! };
//! let moe = Moe::new(&context, &config)?;
//! context.submit(|encoder| moe.record(encoder, &tensors))?;
//! assert!(context.download(tensors.y)?.to_f32().iter().any(|&value| value != 0.0));
//! # Ok::<(), wgsparse::Error>(())
//! ```

mod config_json;
mod directory;
mod families;
mod gguf_groups;
mod gguf_keys;
mod gguf_parts;
mod layer;
mod matrices;
mod naming;
mod settings;
mod stack;
mod store;
mod tensors;
#[cfg(test)]
mod tests;

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::{Path, PathBuf};
use wgsparse_gpu::{DType, HostWeights, Result, TensorFault, with};
use wgsparse_ops::moe::{Config, Parameters};

use crate::gguf::Unread;
use crate::stored::file::fault;
use crate::text::printable;
#[cfg(feature = "files")]
pub(crate) use directory::reserved_names;
use naming::{Layers, Naming};
use store::Store;

/// What a config.json or a GGUF header says.
struct Description {
    /// The file that has the keys.
    path: PathBuf,
    keys: Map<String, Value>,
    /// The values that `keys` only describes.
    unread: BTreeMap<String, Unread>,
    family: String,
    layers: usize,
    /// The error says why the model has no MoE layers that can be loaded.
    moe: Result<MoeLayers>,
}

struct MoeLayers {
    /// Of every MoE layer, but for the type, the tokens and what its tensors show.
    config: Config,
    /// Whether the tensors alone say if there is a selection bias.
    may_have_selection_bias: bool,
    naming: &'static Naming,
}

/// An opened model. Its files must not change while it, or any weights from it, are in use.
///
/// ```
/// # mod wgsparse { pub use {wgsparse_formats::checkpoint, wgsparse_gpu::*}; }
/// use wgsparse::DType;
/// use wgsparse::checkpoint::Checkpoint;
/// # let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/data/checkpoints/olmoe");
///
/// let checkpoint = Checkpoint::open(path)?;
/// let width: Option<usize> = checkpoint.get("hidden_size")?;
/// let router = checkpoint.tensor("model.layers.1.mlp.gate.weight")?;
/// assert_eq!((width, router.shape()), (Some(32), &[8, 32][..]));
/// // Only this reads the weights.
/// let values = router.decode(DType::F32)?.to_f32();
/// # assert_eq!(values.len(), 8 * 32);
/// # Ok::<(), wgsparse::Error>(())
/// ```
pub struct Checkpoint {
    path: PathBuf,
    description: Description,
    store: Box<dyn Store>,
}

impl Checkpoint {
    /// Opens a Hugging Face directory, or a GGUF file or the first of its parts. The model may be of any family.
    ///
    /// A `quantization_config` that is not known is an [`Error::File`](wgsparse_gpu::Error::File) that lists the
    /// known ones. So is a model whose weights need a Hadamard transform, or that has a `per_layer_config`.
    /// A directory's shards are opened only by the tensors and layers that need them.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        if path.is_dir() { directory::open(path) } else { gguf_keys::open(path) }
    }

    fn new(path: &Path, description: Description, store: Box<dyn Store>) -> Self {
        Self { path: path.to_owned(), description, store }
    }

    /// The directory or file that was opened.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The `model_type` of a directory, or the architecture of a GGUF file. It is empty if the model names none.
    pub fn family(&self) -> &str {
        &self.description.family
    }

    /// The number of layers, dense ones included. It is zero if `num_hidden_layers` or `block_count` gives none.
    pub fn layers(&self) -> usize {
        self.description.layers
    }

    /// Every file that may be read. Shards that are absent are listed too.
    pub fn paths(&self) -> Vec<PathBuf> {
        self.store.paths()
    }

    /// The keys of config.json, those under `text_config` included, or of the GGUF metadata.
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.description.keys.keys().map(String::as_str)
    }

    /// The value of a key as any type that serde can read, or `None` if the key is absent or null.
    ///
    /// A key under `text_config` hides one at the top. A GGUF key is given in full, as `llama.block_count`.
    /// GGUF's lists and long texts, such as a vocabulary, are read from the file by each call.
    /// A number that is not finite is a text, such as `"Infinity"`.
    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        let Description { path, keys, unread, .. } = &self.description;
        let value = match unread.get(key) {
            Some(unread) => unread.read()?,
            None => keys.get(key).cloned().unwrap_or_default(),
        };
        serde_json::from_value(value).map_err(|error| fault(path, format!("`{key}`: {error}")))
    }

    /// The names of all tensors, sorted. Quantized codes and their scales have one name.
    pub fn tensor_names(&self) -> impl Iterator<Item = &str> {
        tensors::names(&*self.store).into_iter()
    }

    /// Whether there is a tensor of this name. Its shard need not be there.
    pub fn has_tensor(&self, name: &str) -> bool {
        self.store.has(name) || tensors::is_mxfp4(&*self.store, name)
    }

    /// A tensor in its stored format and row-major shape. Its weights are read when they are uploaded or decoded.
    ///
    /// FP8 codes come with their `NAME_scale_inv`, and `NAME_blocks` with `NAME_scales` are the MXFP4 tensor `NAME`.
    /// An absent tensor is an [`Error::InvalidTensor`](wgsparse_gpu::Error::InvalidTensor) whose fault is `Missing`.
    pub fn tensor(&self, name: &str) -> Result<HostWeights> {
        tensors::load(&*self.store, name)?.ok_or_else(|| {
            TensorFault::Missing.described(name, format!("it is not in {}", self.path.display()))
        })
    }

    /// The configuration of a MoE layer, counted from zero, and the parameters that it lists.
    ///
    /// Plain parameters keep the type that they are stored in, whatever `dtype` is. A model whose family or
    /// router is not known is an [`Error::File`](wgsparse_gpu::Error::File) that lists the known ones.
    pub fn layer(
        &self,
        index: usize,
        dtype: DType,
        max_tokens: usize,
    ) -> Result<(Config, Parameters<HostWeights>)> {
        let moe = self.description.moe.as_ref().map_err(Clone::clone)?;
        dtype.require_float()?;
        let prefix = self.find_moe(moe.naming, index)?;
        let config = with!(moe.config.clone(), dtype, max_tokens);
        layer::load(&self.path, &*self.store, moe, prefix, config)
    }

    /// What the names of a MoE layer's tensors start with.
    fn find_moe(&self, naming: &Naming, index: usize) -> Result<String> {
        let Layers { prefix, moe, dense } = naming.find_layers(&*self.store, self.layers());
        let problem = if moe.contains(&index) {
            return Ok(format!("{prefix}{index}."));
        } else if index >= self.layers() {
            format!("there is no layer {index}; the layers are 0 to {}", self.layers() - 1)
        } else if dense.contains(&index) {
            format!("layer {index} is dense")
        } else {
            format!("layer {index} has no router, which would be {}", naming.routers.join(" or "))
        };
        Err(fault(&self.path, format!("{problem}; MoE layers: {}", list_runs(&moe))))
    }
}

impl fmt::Debug for Checkpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Checkpoint({:?}, {}, {} layers)", self.path, printable(self.family()), self.layers())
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
