//! Byte-level BPE. A GGUF file only names the pattern that cuts text into words.

use tokenizers::models::bpe::BpeConfig;
use tokenizers::pipeline::PreTokenizer;
use tokenizers::pre_tokenizers::{Digits, Sequence, Split, SplitPattern};
use tokenizers::{RegexPattern, RegexSyntax, SplitDelimiterBehavior};
use wgsparse_gpu::Result;

use super::{Metadata, Scheme};
use crate::spelling::Spelling;

// The patterns of the models' own tokenizer.json files. `tokenizers` recognises them letter for letter.
const GPT2: &str = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+";
const LLAMA3: &str = concat!(
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+",
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);
const QWEN2: &str = concat!(
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+",
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);
const O200K: &str = concat!(
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?",
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?",
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);
const TEKKEN: &str = concat!(
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+",
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*",
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);

struct Kind {
    names: &'static [&'static str],
    pattern: &'static str,
    /// Whether each digit is cut out before the pattern is applied.
    isolates_digits: bool,
    /// Whether a word that is a token is taken as it is, whatever the merges would make of it.
    ignores_merges: bool,
    adds_bos: bool,
}

const PLAIN: Kind =
    Kind { names: &[], pattern: GPT2, isolates_digits: false, ignores_merges: false, adds_bos: false };
const KINDS: [Kind; 7] = [
    Kind { names: &["gpt-2", "mpt", "olmo"], ..PLAIN },
    Kind { names: &["refact", "smollm", "starcoder"], isolates_digits: true, ..PLAIN },
    Kind { names: &["qwen2", "deepseek-r1-qwen"], pattern: QWEN2, ..PLAIN },
    Kind { names: &["dbrx", "smaug-bpe"], pattern: LLAMA3, ..PLAIN },
    Kind { names: &["gpt-4o"], pattern: O200K, ..PLAIN },
    Kind {
        names: &["llama-bpe", "llama3", "llama-v3"],
        pattern: LLAMA3,
        ignores_merges: true,
        adds_bos: true,
        ..PLAIN
    },
    Kind { names: &["tekken"], pattern: TEKKEN, ignores_merges: true, adds_bos: true, ..PLAIN },
];

pub(super) fn scheme(metadata: &Metadata) -> Result<Scheme> {
    let name: Option<String> = metadata.get("pre")?;
    let is_named = |kind: &&Kind| name.as_deref().is_some_and(|name| kind.names.contains(&name));
    let kind = KINDS.iter().find(is_named).ok_or_else(|| {
        let known = KINDS.map(|kind| kind.names).concat().join(", ");
        let found = name.as_ref().map_or("missing".into(), |name| format!("`{name}`"));
        metadata.refuse("pre", format!("is {found}; supported: {known}"))
    })?;
    let pattern = SplitPattern::Regex(RegexPattern::new(kind.pattern.to_owned(), RegexSyntax::FancyRegex));
    let words = Split::new(pattern, SplitDelimiterBehavior::Isolated, false)
        .map(PreTokenizer::Split)
        .map_err(|error| metadata.refuse("pre", format!("is not supported: {error}")))?;
    let pre_tokenizer = match kind.isolates_digits {
        true => PreTokenizer::Sequence(Sequence::new(vec![PreTokenizer::Digits(Digits::new(true)), words])),
        false => words,
    };

    let pair = |merge: &String| match merge.split_once(' ') {
        Some((left, right)) => Ok((left.to_owned(), right.to_owned())),
        None => Err(metadata.refuse("merges", format!("has `{merge}`, which is not two tokens"))),
    };
    let mut model = BpeConfig::default();
    model.merges = metadata.require::<Vec<String>>("merges")?.iter().map(pair).collect::<Result<_>>()?;
    (model.byte_level, model.ignore_merges) = (true, kind.ignores_merges);
    let (spelling, adds_bos) = (Spelling::ByteLevel, kind.adds_bos);
    Ok(Scheme { spelling, normalizers: Vec::new(), pre_tokenizer, model, adds_space: false, adds_bos })
}
