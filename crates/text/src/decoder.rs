//! Ids to text, one at a time.
//!
//! The stream of `tokenizers` works on texts, so it takes quadratic time on a run of stray bytes and fails when a
//! stray byte follows a character that was spelled in bytes. This one works on the bytes.

use std::mem::take;
use wgsparse_gpu::Result;

use crate::Tokenizer;

/// Turns generated ids into text as they come. See [`Tokenizer::decoder`].
#[derive(Clone, Debug)]
pub struct TextDecoder<'a> {
    tokenizer: &'a Tokenizer,
    /// The start of a character, at most three bytes.
    held: Vec<u8>,
    strips_space: bool,
}

impl<'a> TextDecoder<'a> {
    pub(crate) fn new(tokenizer: &'a Tokenizer, prompt: &[u32]) -> Self {
        let mut decoder = Self { tokenizer, held: Vec::new(), strips_space: tokenizer.strips_first_space };
        for &id in prompt {
            decoder.advance(id);
        }
        decoder
    }

    /// The characters that `id` completes, which may be none.
    ///
    /// A special token gives its text. An id that the vocabulary lacks, as models with padded embeddings have, gives
    /// nothing. Bytes that can form no character give U+FFFD.
    pub fn push(&mut self, id: u32) -> Result<String> {
        Ok(self.advance(id))
    }

    /// What is still held back: U+FFFD if the ids end inside a character, or else nothing.
    pub fn finish(self) -> String {
        String::from_utf8_lossy(&self.held).into_owned()
    }

    fn advance(&mut self, id: u32) -> String {
        let mut piece = self.tokenizer.pieces.get(id as usize).map_or(&[][..], Vec::as_slice);
        if !piece.is_empty() && take(&mut self.strips_space) {
            piece = piece.strip_prefix(b" ").unwrap_or(piece);
        }
        let mut bytes = take(&mut self.held);
        bytes.extend(piece);
        let rest = bytes.utf8_chunks().last().map_or(&[][..], |chunk| chunk.invalid());
        if str::from_utf8(rest).is_err_and(|error| error.error_len().is_none()) {
            self.held = bytes.split_off(bytes.len() - rest.len());
        }
        String::from_utf8_lossy(&bytes).into_owned()
    }
}
