//! The text goes to stdout as it comes, and everything else to stderr.

use std::io::{IsTerminal, Write};
use std::time::Instant;
use wgsparse_formats::say;
use wgsparse_gpu::Result;
use wgsparse_model::text::{Ending, Generator};
use wgsparse_ops::sample::Sampling;

use super::Interrupt;
use crate::cli::print_while_read;

pub struct Answer {
    pub text: String,
    pub is_interrupted: bool,
}

/// Asks for the user's next message.
pub fn ask() {
    drop(std::io::stderr().write_all(b"> "));
}

/// Prints the continuation of `prompt`, and then the speeds.
pub fn stream(
    generator: &mut Generator,
    prompt: &[u32],
    sampling: Sampling,
    max_tokens: usize,
    interrupt: &Interrupt,
) -> Result<Answer> {
    let started = Instant::now();
    let mut pieces = generator.generate(prompt, sampling, max_tokens)?;
    let first = pieces.next().transpose()?;
    let (prompt_seconds, mut text) = (started.elapsed().as_secs_f64(), String::new());
    let is_interrupted = interrupt.catching(|is_pressed| {
        for piece in first.map(Ok).into_iter().chain(&mut pieces) {
            let piece = piece?;
            text += &piece;
            if !print_while_read(&piece)? || is_pressed() {
                break;
            }
        }
        Result::<_>::Ok(is_pressed())
    });
    let later_seconds = started.elapsed().as_secs_f64() - prompt_seconds;
    if std::io::stdout().is_terminal() && !text.ends_with('\n') {
        say!("");
    }
    let is_interrupted = is_interrupted?;

    if pieces.tokens() > 0 {
        let (cached, new) = (pieces.cached_tokens(), prompt.len() - pieces.cached_tokens());
        let reused = if cached > 0 { format!(" after {cached} in the cache") } else { String::new() };
        // The first token comes with the prompt.
        let rate = |later| format!(", {:.1} tokens/s", later as f64 / later_seconds);
        let later = Some(pieces.tokens() - 1).filter(|&later| later > 0).map(rate).unwrap_or_default();
        let [new_tokens, tokens] =
            [new, pieces.tokens()].map(|count| format!("{count} token{}", if count == 1 { "" } else { "s" }));
        let prompt_rate = new as f64 / prompt_seconds;
        say!("prompt: {new_tokens}{reused}, {prompt_rate:.1} tokens/s; generated: {tokens}{later}");
    }
    if pieces.ending() == Some(Ending::Context) {
        say!("note: the context is full, so the text is cut short; raise --context");
    }
    Ok(Answer { text, is_interrupted })
}
