//! `wgsparse generate`.

mod interrupt;
mod output;
mod settings;

use clap::Args;
use std::hash::{BuildHasher, RandomState};
use std::io::{BufRead, IsTerminal, Read};
use std::path::PathBuf;
use std::thread;
use wgsparse_bench::suites::model::{bytes_bar, locate};
use wgsparse_formats::checkpoint::Checkpoint;
use wgsparse_formats::{say, text};
use wgsparse_gpu::{DType, Error, Result, with};
use wgsparse_model::text::{Generator, Message, Tokenizer};
use wgsparse_model::{Model, Options, Weights};
use wgsparse_ops::sample::Sampling;

use super::{DeviceOptions, Outcome, complain};
use interrupt::Interrupt;

/// Far more text than any context holds.
const MOST_PROMPT_BYTES: u64 = 64 << 20;

#[derive(Args)]
pub struct Arguments {
    /// A Hugging Face directory, a GGUF file or its first part, or a repository on the hub
    #[arg(long, value_name = "PATH|NAME")]
    model: PathBuf,
    /// The text to continue, or with --chat the user's message [default: stdin]
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    prompt: Option<String>,
    /// Apply the model's chat template; on a terminal and without --prompt, hold a conversation
    #[arg(long)]
    chat: bool,
    /// The most tokens to generate [default: until an end token, or the context is full]
    #[arg(long, value_name = "N")]
    max_tokens: Option<usize>,
    /// The tokens that the cache holds [default: the model's own, at most 32768, or as many as fit]
    #[arg(long, value_name = "N")]
    context: Option<usize>,
    /// The type of the activations and the cache [default: the fastest on this GPU]
    #[arg(long, value_name = "f32|f16|bf16")]
    dtype: Option<DType>,
    /// 0 always takes the best token [default: 0, or 1 with --top-k, --top-p or --seed]
    #[arg(long, value_name = "T", allow_negative_numbers = true)]
    temperature: Option<f32>,
    /// Draw from this many of the best tokens; 0 keeps all
    #[arg(long, value_name = "K")]
    top_k: Option<usize>,
    /// Draw from the fewest best tokens that have this share of the probability
    #[arg(long, value_name = "P", allow_negative_numbers = true)]
    top_p: Option<f32>,
    /// The same seed gives the same text [default: a random one, which is printed]
    #[arg(long)]
    seed: Option<u32>,
}

impl Arguments {
    fn sampling(&self) -> Sampling {
        let draws = self.top_k.is_some() || self.top_p.is_some() || self.seed.is_some();
        with!(
            Sampling::with_temperature(self.temperature.unwrap_or(f32::from(draws))),
            top_k = self.top_k.filter(|&count| count > 0),
            top_p = self.top_p,
            seed = self.seed.unwrap_or_else(|| RandomState::new().hash_one(()) as u32)
        )
    }

    /// The tokens to continue from, or none in a conversation.
    fn encode(&self, tokenizer: &Tokenizer, prompt: Option<&str>) -> Result<Option<Vec<u32>>> {
        let as_chat = |text| tokenizer.encode_chat(&[Message::new("user", text)]);
        match prompt {
            Some(text) if self.chat => as_chat(text).map(Some),
            Some(text) => tokenizer.encode(text, true).map(Some),
            // A template that fails should do so before the model is loaded.
            None => as_chat("Hello").map(|_| None),
        }
    }
}

pub(super) fn run(arguments: &Arguments, device: &DeviceOptions) -> Result<Outcome> {
    let (sampling, max_tokens) = (arguments.sampling(), arguments.max_tokens.unwrap_or(usize::MAX));
    if let Err(error) = sampling.validate() {
        return Ok(complain(&error, Outcome::Usage));
    }
    let path = locate(&arguments.model)?;
    let weights = Weights::read(&Checkpoint::open(&path)?)?;
    let prompt = match &arguments.prompt {
        None if arguments.chat && std::io::stdin().is_terminal() => None,
        None => Some(read_stdin()?),
        given => given.clone(),
    };
    // A large vocabulary and a device each take about a second to open.
    let (encoded, context) = thread::scope(|scope| {
        let encoding = scope.spawn(|| {
            let tokenizer = Tokenizer::open(&path)?;
            arguments.encode(&tokenizer, prompt.as_deref()).map(|ids| (tokenizer, ids))
        });
        let context = device.open();
        (encoding.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)), context)
    });
    let ((tokenizer, ids), context) = (encoded?, context?);

    let mut options = with!(Options::default(), dtype = arguments.dtype, context = arguments.context);
    options = options.resolve(&context, &weights)?;
    ids.iter().try_for_each(|ids| options.check_prompt(&weights, ids))?;
    let model = Model::load(&context, &weights, &options, bytes_bar("loading"))?;
    say!(
        "model: {} layers in {}, with a context of {} tokens",
        weights.layers.len(),
        model.dtype(),
        model.context_length()
    );
    let recommended = settings::not_applied(&path);
    if !recommended.is_empty() {
        say!(
            "note: only the flags choose tokens; generation_config.json recommends {}",
            recommended.join(", ")
        );
    }
    if sampling.temperature > 0.0 && arguments.seed.is_none() {
        say!("seed: {}", sampling.seed);
    }

    let (mut generator, interrupt) = (Generator { model, tokenizer }, Interrupt::install()?);
    let Some(ids) = ids else { return converse(&mut generator, sampling, max_tokens, &interrupt) };
    let answer = output::stream(&mut generator, &ids, sampling, max_tokens, &interrupt)?;
    Ok(if answer.is_interrupted { Outcome::Interrupted } else { Outcome::Done })
}

/// The line end that closes a file, or that `echo` adds, is not part of the prompt.
fn without_line_end(text: &str) -> &str {
    text.strip_suffix("\r\n").or(text.strip_suffix('\n')).unwrap_or(text)
}

fn read_stdin() -> Result<String> {
    if std::io::stdin().is_terminal() {
        say!("note: reading the prompt until the end of the input; --prompt gives it directly");
    }
    let mut bytes = Vec::new();
    match std::io::stdin().take(MOST_PROMPT_BYTES + 1).read_to_end(&mut bytes) {
        Ok(length) if length as u64 <= MOST_PROMPT_BYTES => {}
        Ok(_) => {
            return Err(Error::file("stdin", format!("the prompt is longer than {MOST_PROMPT_BYTES} bytes")));
        }
        Err(error) => return Err(Error::file("stdin", error)),
    }
    let text =
        text::decode_exactly(&bytes).ok_or_else(|| Error::file("stdin", "the prompt is not UTF-8 text"))?;
    Ok(without_line_end(&text).to_owned())
}

/// Ctrl-C ends an answer, and the end of the input ends the conversation.
fn converse(
    generator: &mut Generator,
    sampling: Sampling,
    max_tokens: usize,
    interrupt: &Interrupt,
) -> Result<Outcome> {
    let mut messages = Vec::new();
    loop {
        output::ask();
        let mut line = String::new();
        if std::io::stdin().lock().read_line(&mut line).map_err(|error| Error::file("stdin", error))? == 0 {
            say!("");
            return Ok(Outcome::Done);
        }
        if line.trim().is_empty() {
            continue;
        }
        messages.push(Message::new("user", without_line_end(&line)));
        let ids = generator.tokenizer.encode_chat(&messages)?;
        match output::stream(generator, &ids, sampling, max_tokens, interrupt) {
            Ok(answer) => messages.push(Message::new("assistant", answer.text)),
            // A message that is too long must not cost the conversation.
            Err(error @ Error::InvalidArgument(_)) => {
                say!("error: {error}");
                messages.pop();
            }
            Err(error) => return Err(error),
        }
    }
}
