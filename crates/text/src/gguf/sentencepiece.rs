//! SentencePiece's BPE, which has a score for each token in place of a list of merges.

use std::cmp::Reverse;
use tokenizers::models::bpe::{BpeConfig, Merges};
use tokenizers::normalizers::{Prepend, Replace};
use tokenizers::pipeline::{Normalizer, PreTokenizer};
use wgsparse_gpu::Result;

use super::vocabulary::Vocabulary;
use super::{Metadata, Scheme};
use crate::files::fault;
use crate::spelling::{SPACE_MARK, Spelling};

/// Each way to cut a token is looked up, which takes quadratic time. Published tokens are far shorter.
const MOST_TOKEN_BYTES: usize = 1024;

pub(super) fn scheme(metadata: &Metadata, vocabulary: &Vocabulary) -> Result<Scheme> {
    let scores: Vec<f32> = metadata.require("scores")?;
    vocabulary.check_length(metadata, "scores", scores.len())?;
    if vocabulary.tokens.iter().any(|token| token.len() > MOST_TOKEN_BYTES) {
        return Err(metadata.refuse("tokens", format!("has a token of more than {MOST_TOKEN_BYTES} bytes")));
    }
    let mut model = BpeConfig::default();
    model.merges = merges(vocabulary, &scores);
    model.byte_fallback = true;
    model.unk_token = vocabulary.unknown.map(|id| vocabulary.tokens[id as usize].clone());

    let adds_space = metadata.get("add_space_prefix")?.unwrap_or(true);
    let prepend = adds_space.then(|| Normalizer::Prepend(Prepend::new(SPACE_MARK.into())));
    let replace = Replace::new(" ", SPACE_MARK).map_err(|error| fault(metadata.path, error))?;
    Ok(Scheme {
        spelling: Spelling::SentencePiece { has_byte_fallback: true },
        normalizers: prepend.into_iter().chain([Normalizer::Replace(replace)]).collect(),
        pre_tokenizer: PreTokenizer::None,
        model,
        adds_space,
        adds_bos: true,
    })
}

/// Any two tokens merge if together they are a token, and the best score goes first.
fn merges(vocabulary: &Vocabulary, scores: &[f32]) -> Merges {
    let is_token = |text: &str| vocabulary.ids.contains_key(text);
    let mut merges = Vec::new();
    for (token, &score) in vocabulary.tokens.iter().zip(scores) {
        let cuts = token.char_indices().skip(1).map(|(at, _)| token.split_at(at));
        merges.extend(cuts.filter(|(left, right)| is_token(left) && is_token(right)).map(|cut| (score, cut)));
    }
    // Of equal scores, SentencePiece takes the leftmost pair. Runs of spaces have equal scores, and there the
    // leftmost pair is the one whose left token has already grown.
    let order = |(left, _): (&str, &str)| Reverse(left.len());
    merges.sort_by(|a, b| b.0.total_cmp(&a.0).then(order(a.1).cmp(&order(b.1))));
    merges.into_iter().map(|(_, (left, right))| (left.to_owned(), right.to_owned())).collect()
}
