//! Two turns of a conversation with a model. The second keeps the first in the cache.
//!
//!     cargo run --release --example generate -- HuggingFaceTB/SmolLM2-135M-Instruct

use std::io::Write;
use std::path::Path;
use wgsparse::model::text::{Generator, Message};
use wgsparse::model::{Options, hub};
use wgsparse::sample::Sampling;
use wgsparse::{Context, ContextOptions};

const MAX_TOKENS: usize = 40;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let name = std::env::args_os().nth(1).ok_or("usage: generate MODEL")?;
    let path = hub::locate(Path::new(&name), |_, _| {})?;
    let context = Context::new(&ContextOptions::with_software_fallback())?;
    let mut generator = Generator::open(&context, path, &Options::default())?;

    let mut messages = Vec::new();
    for question in ["What is the capital of France?", "And of Italy?"] {
        println!("> {question}");
        messages.push(Message::new("user", question));
        let (mut pieces, mut answer) =
            (generator.chat(&messages, Sampling::default(), MAX_TOKENS)?, String::new());
        for piece in &mut pieces {
            let piece = piece?;
            print!("{piece}");
            std::io::stdout().flush()?;
            answer += &piece;
        }
        println!("\n({} tokens were in the cache)", pieces.cached_tokens());
        messages.push(Message::new("assistant", answer));
    }
    Ok(())
}
