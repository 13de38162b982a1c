//! The text of a language model for `wgsparse`: its tokenizer, its chat template and its download.
//!
//! ```
//! use wgsparse_text::{Message, Tokenizer};
//! # let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/data/text/qwen2.gguf");
//!
//! let tokenizer = Tokenizer::open(path)?;
//! let prompt = tokenizer.encode_chat(&[Message::new("user", "Hello")])?;
//! # let generated = tokenizer.encode("Grüße 🦀<|im_end|>", false)?;
//!
//! let (mut decoder, mut answer) = (tokenizer.decoder(&prompt), String::new());
//! for id in generated.into_iter().take_while(|id| !tokenizer.end_tokens().contains(id)) {
//!     answer += &decoder.push(id)?;
//! }
//! answer += &decoder.finish();
//! assert_eq!(answer, "Grüße 🦀");
//! # Ok::<(), wgsparse_gpu::Error>(())
//! ```

#![forbid(unsafe_code)]
#![warn(missing_docs)]
// These macros panic when the stream is closed.
#![cfg_attr(not(test), deny(clippy::print_stderr, clippy::print_stdout))]

mod chat;
mod decoder;
mod directory;
mod files;
mod gguf;
#[cfg(feature = "hub")]
pub mod hub;
mod spelling;
mod tokenizer;

pub use chat::Message;
pub use decoder::TextDecoder;
pub use tokenizer::Tokenizer;
