//! The tokens that end generation. A GGUF file names one or two of them, so the others are known by their text.

use wgsparse_gpu::Result;

use super::Metadata;
use super::vocabulary::Vocabulary;
use crate::tokenizer::HARMONY_ENDS;

const MESSAGE_END: &str = "<|end|>";
/// No ordinary token is written like one of these.
pub(super) const MARKERS: [&str; 11] = [
    "<|endoftext|>",
    "<|end_of_text|>",
    "<|im_end|>",
    "<|eot_id|>",
    "<|eom_id|>",
    "<|fim_pad|>",
    "<|repo_name|>",
    "<|file_sep|>",
    MESSAGE_END,
    HARMONY_ENDS[0],
    HARMONY_ENDS[1],
];
/// These count only as special tokens: for Qwen, `</s>` is a piece of HTML.
const IF_SPECIAL: [&str; 6] =
    ["</s>", "<end_of_turn>", "<EOT>", "<｜end▁of▁sentence｜>", "<fim_pad>", "<reponame>"];
const ROLES: [&str; 5] = ["eot", "eom", "fim_pad", "fim_rep", "fim_sep"];

pub(super) fn find(metadata: &Metadata, vocabulary: &Vocabulary) -> Result<Vec<u32>> {
    let id_of =
        |token: &str| vocabulary.ids.get(token).copied().filter(|&id| vocabulary.is_literal(id as usize));
    let mut ends: Vec<_> =
        MARKERS.into_iter().chain(IF_SPECIAL).filter_map(id_of).chain(vocabulary.eos).collect();
    for role in ROLES {
        ends.extend(vocabulary.role(metadata, role)?);
    }
    if HARMONY_ENDS.into_iter().all(|token| id_of(token).is_some()) {
        ends.retain(|&id| Some(id) != id_of(MESSAGE_END));
    }
    Ok(ends)
}
