//! The tokenizer in a GGUF file's metadata, read as llama.cpp reads it.

mod byte_level;
mod ends;
mod sentencepiece;
mod vocabulary;

use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::Path;
use tokenizers::models::bpe::{BPE, BpeConfig};
use tokenizers::normalizers::NFC;
use tokenizers::pipeline::{self, Model, Normalizer, NormalizerChain, PostProcessor, PreTokenizer};
use tokenizers::vocab::{AddedToken, AddedVocabulary};
use wgsparse_formats::checkpoint::Checkpoint;
use wgsparse_gpu::{Error, Result};

use crate::Tokenizer;
use crate::chat::Template;
use crate::files::fault;
use crate::spelling::Spelling;
use vocabulary::Vocabulary;

/// The keys under `tokenizer.ggml.`.
struct Metadata<'a> {
    path: &'a Path,
    checkpoint: Checkpoint,
}

impl Metadata<'_> {
    fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        self.checkpoint.get(&format!("tokenizer.ggml.{key}"))
    }

    fn require<T: DeserializeOwned>(&self, key: &str) -> Result<T> {
        self.get(key)?.ok_or_else(|| self.refuse(key, "is missing"))
    }

    fn refuse(&self, key: &str, problem: impl Display) -> Error {
        fault(self.path, format!("`tokenizer.ggml.{key}` {problem}"))
    }
}

/// What the kind of tokenizer decides.
struct Scheme {
    spelling: Spelling,
    normalizers: Vec<Normalizer>,
    pre_tokenizer: PreTokenizer,
    /// All but the vocabulary.
    model: BpeConfig,
    adds_space: bool,
    /// Unless the file says otherwise.
    adds_bos: bool,
}

pub(crate) fn open(path: &Path) -> Result<Tokenizer> {
    let metadata = Metadata { path, checkpoint: Checkpoint::open(path)? };
    let is_sentencepiece = match metadata.require::<String>("model")?.as_str() {
        "llama" => true,
        "gpt2" => false,
        other => return Err(metadata.refuse("model", format!("is `{other}`; supported: gpt2, llama"))),
    };
    check_settings(&metadata)?;
    let vocabulary = Vocabulary::read(&metadata, is_sentencepiece)?;
    let mut scheme = match is_sentencepiece {
        true => sentencepiece::scheme(&metadata, &vocabulary)?,
        false => byte_level::scheme(&metadata)?,
    };
    if metadata.get("normalizer.nfc")? == Some(true) {
        scheme.normalizers.insert(0, Normalizer::NFC(NFC));
    }
    let frame = frame(&metadata, &vocabulary, scheme.adds_bos)?;
    Ok(Tokenizer {
        path: path.to_owned(),
        pieces: vocabulary.pieces(scheme.spelling),
        strips_first_space: scheme.adds_space,
        end_tokens: ends::find(&metadata, &vocabulary)?,
        template: template(&metadata, &vocabulary),
        encoder: encoder(vocabulary, scheme, frame)
            .map_err(|error| fault(path, format!("the vocabulary is damaged: {error}")))?,
    })
}

fn check_settings(metadata: &Metadata) -> Result<()> {
    let neutral = [
        ("remove_extra_whitespaces", json!(false)),
        ("normalizer.lowercase", json!(false)),
        ("normalizer.strip_accents", json!(false)),
        ("metaspace.prepend_scheme", json!("never")),
        ("precompiled_charsmap", json!([])),
        ("suppress_tokens", json!([])),
    ];
    for (key, neutral) in neutral {
        if metadata.get::<Value>(key)?.is_some_and(|value| value != neutral) {
            return Err(metadata.refuse(key, "is set, which is not supported"));
        }
    }
    Ok(())
}

/// The tokens around a plain text.
fn frame(metadata: &Metadata, vocabulary: &Vocabulary, adds_bos: bool) -> Result<pipeline::Template> {
    let side = |role, id: Option<u32>, default| -> Result<Box<[_]>> {
        if !metadata.get(&format!("add_{role}_token"))?.unwrap_or(default) {
            return Ok([].into());
        }
        let id = id.ok_or_else(|| metadata.refuse(&format!("{role}_token_id"), "is missing"))?;
        Ok([(id.into(), 0)].into())
    };
    let mut frame = pipeline::Template::default();
    (frame.prefix, frame.suffix) =
        (side("bos", vocabulary.bos, adds_bos)?, side("eos", vocabulary.eos, false)?);
    Ok(frame)
}

fn template(metadata: &Metadata, vocabulary: &Vocabulary) -> Result<Template> {
    const KEY: &str = "tokenizer.chat_template";
    let absent = || fault(metadata.path, format!("the model has no chat template, which would be `{KEY}`"));
    let source: String = metadata.checkpoint.get(KEY)?.ok_or_else(absent)?;
    let roles = [
        ("bos_token", vocabulary.bos),
        ("eos_token", vocabulary.eos),
        ("unk_token", vocabulary.unknown),
        ("pad_token", metadata.get("padding_token_id")?),
    ];
    let text = |id: Option<u32>| vocabulary.tokens.get(id? as usize).cloned();
    let tokens = roles.into_iter().filter_map(|(name, id)| Some((name, text(id)?)));
    Template::new(metadata.path, &source, tokens.collect())
}

fn encoder(
    vocabulary: Vocabulary,
    scheme: Scheme,
    frame: pipeline::Template,
) -> tokenizers::Result<tokenizers::Tokenizer> {
    let Scheme { normalizers, pre_tokenizer, mut model, .. } = scheme;
    let mut added = AddedVocabulary::new();
    let literal = vocabulary.literal_tokens().map(|token| AddedToken::from(token, true));
    let id_of = |token: &str| vocabulary.ids.get(token).copied();
    added.add_tokens(literal, vocabulary.tokens.len(), id_of, None::<&NormalizerChain>)?;
    model.vocab = vocabulary.ids;
    let model = Model::BPE(BPE::from_config(model)?);
    let frames = PostProcessor::new(frame, PostProcessor::default().pair().clone())?;
    let roles = BTreeMap::new();
    Ok(tokenizers::Tokenizer::from_parts(
        added,
        normalizers,
        None,
        pre_tokenizer,
        model,
        frames,
        None,
        roles,
        None,
        None,
    ))
}
