//! A whole model. Its one cache serves any number of generations, which take turns.

use pyo3::prelude::*;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use wgsparse::model::text::{Message, Tokenizer};
use wgsparse::model::{Options, hub};
use wgsparse::sample::{self, Sampler, Sampling};
use wgsparse_gpu::{Context, Result, lock, with};

use crate::boundary::{ParentOnly, work};
use crate::device::Device;
use crate::operator::{HostArray, host_array};

struct Loaded {
    context: Context,
    model: Mutex<wgsparse::model::Model>,
    /// Logits need none, so its absence is an error only of a generation.
    tokenizer: Result<Tokenizer>,
}

impl Loaded {
    fn tokenizer(&self) -> Result<&Tokenizer> {
        self.tokenizer.as_ref().map_err(Clone::clone)
    }
}

#[derive(FromPyObject)]
enum Prompt {
    Text(String),
    /// Roles and contents.
    Chat(Vec<(String, String)>),
}

#[pyclass(frozen, module = "wgsparse._native")]
pub struct Model {
    loaded: ParentOnly<Arc<Loaded>>,
    #[pyo3(get)]
    dtype: String,
    #[pyo3(get)]
    context: usize,
    #[pyo3(get)]
    vocabulary: usize,
}

#[pymethods]
impl Model {
    #[new]
    fn new(
        py: Python,
        device: &Device,
        path: PathBuf,
        dtype: Option<&str>,
        context: Option<usize>,
    ) -> PyResult<Self> {
        work(py, || {
            let options = with!(Options::default(), dtype = dtype.map(str::parse).transpose()?, context);
            let path = hub::locate(&path, |_, _| {})?;
            // The default context follows from the memory that is free.
            device.gpu.empty_cache()?;
            let model = wgsparse::model::Model::open(device.gpu.context()?, &path, &options)?;
            let (dtype, context) = (model.dtype().to_string(), model.context_length());
            let vocabulary = model.architecture().vocabulary;
            let loaded = Loaded {
                context: device.gpu.context()?.clone(),
                model: model.into(),
                tokenizer: Tokenizer::open(path),
            };
            Ok(Self { loaded: Arc::new(loaded).into(), dtype, context, vocabulary })
        })
    }

    fn logits<'py>(&self, py: Python<'py>, ids: Vec<u32>) -> PyResult<HostArray<'py>> {
        let logits = work(py, || {
            let mut model = lock(&self.loaded.model);
            model.truncate(0);
            model.logits(&ids)
        })?;
        Ok(host_array(py, &logits))
    }

    fn encode(&self, py: Python, prompt: Prompt) -> PyResult<Vec<u32>> {
        work(py, || match prompt {
            Prompt::Text(text) => self.loaded.tokenizer()?.encode(&text, true),
            Prompt::Chat(turns) => {
                let messages: Vec<_> =
                    turns.into_iter().map(|(role, content)| Message::new(role, content)).collect();
                self.loaded.tokenizer()?.encode_chat(&messages)
            }
        })
    }

    fn start(
        &self,
        py: Python,
        ids: Vec<u32>,
        temperature: f32,
        top_k: Option<usize>,
        top_p: Option<f32>,
        seed: u32,
    ) -> PyResult<Generation> {
        let sampling = with!(Sampling::with_temperature(temperature), top_k, top_p, seed);
        work(py, || {
            let sampler =
                Sampler::new(&self.loaded.context, &sample::Config::new(self.vocabulary, sampling))?;
            // No tokens are computed, but the prompt is checked.
            lock(&self.loaded.model).generate(&ids, sampling, 0)?;
            Ok(Generation { held: (Arc::clone(&self.loaded), sampler).into(), ids, has_begun: false })
        })
    }
}

#[pyclass(module = "wgsparse._native")]
pub struct Generation {
    /// While the sampler is in use, the model need not plan it again at each turn.
    held: ParentOnly<(Arc<Loaded>, Sampler)>,
    /// The prompt, and the tokens so far.
    ids: Vec<u32>,
    has_begun: bool,
}

#[pymethods]
impl Generation {
    /// The text of `count` more tokens, and whether an end token came before that. A draw depends on its position,
    /// so the text does not depend on the counts.
    fn advance(&mut self, py: Python, count: usize, is_last: bool) -> PyResult<(Vec<String>, bool)> {
        let ((loaded, sampler), ids) = (&*self.held, &mut self.ids);
        let has_begun = std::mem::replace(&mut self.has_begun, true);
        work(py, || {
            let (tokenizer, mut model) = (loaded.tokenizer()?, lock(&loaded.model));
            // What an earlier call left in the cache was rounded by other kernels, and could change the text.
            if !has_begun {
                model.truncate(0);
            }
            let (mut decoder, mut pieces, mut has_ended) = (tokenizer.decoder(ids), Vec::new(), false);
            for token in model.generate(ids, sampler.config().sampling, count)? {
                let token = token?;
                has_ended = tokenizer.end_tokens().contains(&token);
                if has_ended {
                    break;
                }
                ids.push(token);
                pieces.push(decoder.push(token)?);
            }
            pieces.extend((has_ended || is_last).then(|| decoder.finish()));
            Ok((pieces, has_ended))
        })
    }
}
