//! Text in and text out: a model with its tokenizer.

use std::path::Path;
pub use wgsparse_text::{Message, TextDecoder, Tokenizer};

use crate::api::sample::Sampling;
use crate::api::{Context, Result};
use crate::{Generation, Model, Options};

/// A model and its tokenizer. `examples/generate.rs` holds a conversation with one.
#[derive(Debug)]
pub struct Generator {
    /// The model, whose cache lasts from call to call.
    pub model: Model,
    /// Its tokenizer, end tokens and chat template.
    pub tokenizer: Tokenizer,
}

/// Why a [`Text`] has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// The model gave one of its end tokens, which is not part of the text.
    EndToken,
    /// It gave as many tokens as were asked for.
    MaxTokens,
    /// The context is full.
    Context,
}

/// Generated text, a token at a time. A piece never splits a character, and so may be empty.
pub struct Text<'a> {
    generation: Generation<'a>,
    /// Until the text has ended.
    decoder: Option<TextDecoder<'a>>,
    end_tokens: &'a [u32],
    max_tokens: usize,
    tokens: usize,
    ending: Option<Ending>,
}

impl Generator {
    /// Loads a Hugging Face directory, or a GGUF file or the first of its parts.
    pub fn open(context: &Context, path: impl AsRef<Path>, options: &Options) -> Result<Self> {
        let tokenizer = Tokenizer::open(&path)?;
        Ok(Self { model: Model::open(context, path, options)?, tokenizer })
    }

    /// The continuation of a text, up to an end token or `max_tokens`.
    pub fn complete(&mut self, prompt: &str, sampling: Sampling, max_tokens: usize) -> Result<Text<'_>> {
        self.generate(&self.tokenizer.encode(prompt, true)?, sampling, max_tokens)
    }

    /// The assistant's answer to a whole conversation. The turns that the cache holds are not computed again.
    pub fn chat(&mut self, messages: &[Message], sampling: Sampling, max_tokens: usize) -> Result<Text<'_>> {
        self.generate(&self.tokenizer.encode_chat(messages)?, sampling, max_tokens)
    }

    /// The continuation of a prompt that is already encoded.
    pub fn generate(&mut self, prompt: &[u32], sampling: Sampling, max_tokens: usize) -> Result<Text<'_>> {
        Ok(Text {
            generation: self.model.generate(prompt, sampling, max_tokens)?,
            decoder: Some(self.tokenizer.decoder(prompt)),
            end_tokens: self.tokenizer.end_tokens(),
            max_tokens,
            tokens: 0,
            ending: None,
        })
    }
}

impl Text<'_> {
    /// The tokens of the prompt that the cache already held.
    pub fn cached_tokens(&self) -> usize {
        self.generation.cached_tokens()
    }

    /// The tokens so far, an end token included.
    pub fn tokens(&self) -> usize {
        self.tokens
    }

    /// Why it has ended, if it has.
    pub fn ending(&self) -> Option<Ending> {
        self.ending
    }
}

impl Iterator for Text<'_> {
    type Item = Result<String>;

    fn next(&mut self) -> Option<Result<String>> {
        let mut decoder = self.decoder.take()?;
        let token = match self.generation.next().transpose() {
            Ok(token) => token,
            Err(error) => return Some(Err(error)),
        };
        self.tokens += usize::from(token.is_some());
        self.ending = Some(match token {
            Some(token) if self.end_tokens.contains(&token) => Ending::EndToken,
            Some(token) => {
                let piece = decoder.push(token);
                self.decoder = Some(decoder);
                return Some(piece);
            }
            None if self.tokens == self.max_tokens => Ending::MaxTokens,
            None => Ending::Context,
        });
        Some(Ok(decoder.finish()))
    }
}

impl std::fmt::Debug for Text<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Text({} tokens so far)", self.tokens)
    }
}
