//! What a directory and a GGUF file are both read into.

use std::fmt;
use std::path::{Path, PathBuf};
use tokenizers::EncodeOptions;
use wgsparse_gpu::Result;

use crate::chat::{Message, Template};
use crate::files::fault;
use crate::{TextDecoder, directory, gguf};

/// The two ends of a turn in gpt-oss's format. Its `<|end|>` only closes one message of a turn.
pub(crate) const HARMONY_ENDS: [&str; 2] = ["<|return|>", "<|call|>"];

/// A model's vocabulary, end tokens and chat template.
pub struct Tokenizer {
    /// The file that has the vocabulary.
    pub(crate) path: PathBuf,
    pub(crate) encoder: tokenizers::Tokenizer,
    /// The bytes that each id stands for.
    pub(crate) pieces: Vec<Vec<u8>>,
    /// Whether a space at the start of a whole text is one that encoding put there.
    pub(crate) strips_first_space: bool,
    pub(crate) end_tokens: Vec<u32>,
    /// The error says why the model cannot chat.
    pub(crate) template: Result<Template>,
}

impl Tokenizer {
    /// Opens a Hugging Face directory, or a GGUF file or the first of its parts.
    ///
    /// A directory needs a tokenizer.json, and no weights. A kind of tokenizer or a setting that is not implemented
    /// is an [`Error::File`](wgsparse_gpu::Error::File) that names it. A missing or broken chat template is an error
    /// only of [`render_chat`](Self::render_chat).
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let mut tokenizer = if path.is_dir() { directory::open(path) } else { gguf::open(path) }?;
        tokenizer.end_tokens.sort_unstable();
        tokenizer.end_tokens.dedup();
        Ok(tokenizer)
    }

    /// The ids of a text. Special tokens that are written in it become their ids.
    ///
    /// With `adds_special`, the tokens that the model expects around a plain text are added, such as its first token.
    /// A rendered chat has them already.
    pub fn encode(&self, text: &str, adds_special: bool) -> Result<Vec<u32>> {
        // A tokenizer.json may keep the padding and the truncation of its training, which transformers drops too.
        let options = EncodeOptions::default()
            .with_add_special_tokens(adds_special)
            .without_padding()
            .without_truncation();
        let mut tokens = Vec::new();
        self.encoder
            .encode_into(text, &options, &mut tokens)
            .map_err(|error| fault(&self.path, format!("cannot encode the text: {error}")))?;
        Ok(tokens.into_iter().map(u32::from).collect())
    }

    /// The ids that end generation, in ascending order.
    pub fn end_tokens(&self) -> &[u32] {
        &self.end_tokens
    }

    /// A decoder of the ids that follow `prompt`. The prompt's own text is not given again.
    pub fn decoder(&self, prompt: &[u32]) -> TextDecoder<'_> {
        TextDecoder::new(self, prompt)
    }

    /// The prompt that asks for the assistant's next message. [`encode`](Self::encode) it without `adds_special`.
    ///
    /// A template that is missing, is not valid, refuses the messages or does too much work is an
    /// [`Error::File`](wgsparse_gpu::Error::File).
    pub fn render_chat(&self, messages: &[Message]) -> Result<String> {
        self.template.as_ref().map_err(Clone::clone)?.render(messages)
    }

    /// The tokens of [`render_chat`](Self::render_chat). The template writes any special tokens itself.
    pub fn encode_chat(&self, messages: &[Message]) -> Result<Vec<u32>> {
        self.encode(&self.render_chat(messages)?, false)
    }
}

impl fmt::Debug for Tokenizer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tokenizer({:?}, {} tokens)", self.path, self.pieces.len())
    }
}
