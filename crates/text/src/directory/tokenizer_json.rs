//! A tokenizer.json: the encoder that it describes, and the bytes of its tokens.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use std::collections::HashSet;
use std::path::Path;
use tokenizers::EncodeOptions;
use wgsparse_gpu::Result;

use crate::files::{fault, read_json};
use crate::spelling::{SPACE_MARK, Spelling};

/// Tables are indexed by id, so one damaged id could take all memory.
const MOST_IDS: u64 = 1 << 22;

/// A token that is found in the text before the text is split.
#[derive(Default, Deserialize, Serialize)]
pub(super) struct Added {
    pub content: String,
    #[serde(default)]
    pub special: bool,
    #[serde(default)]
    pub normalized: bool,
    #[serde(default)]
    pub single_word: bool,
    #[serde(default)]
    pub lstrip: bool,
    #[serde(default)]
    pub rstrip: bool,
}

pub(super) struct TokenizerJson {
    pub encoder: tokenizers::Tokenizer,
    pub pieces: Vec<Vec<u8>>,
    pub strips_first_space: bool,
}

impl TokenizerJson {
    /// Those of `added` that the file lacks are added after its own.
    pub fn read(path: &Path, added: Vec<Added>) -> Result<Self> {
        Self::build(read_json(path)?, added).map_err(|problem| fault(path, problem))
    }

    fn build(mut root: Map<String, Value>, added: Vec<Added>) -> tokenizers::Result<Self> {
        let added = add_tokens(&mut root, added)?;
        let mut root = Value::Object(root);
        if let Some(kind) = root["model"]["type"].as_str().filter(|&kind| kind != "BPE") {
            return Err(format!("the `{kind}` model is not supported, only `BPE`").into());
        }
        let vocabulary = root["model"]["vocab"].as_object().ok_or("there is no `model` with a `vocab`")?;
        let (spelling, strips_first_space) = read_decoder(&root["decoder"])?;
        let mut pieces = Vec::new();
        for (token, id) in vocabulary {
            let valid = id.as_u64().filter(|&id| id < MOST_IDS);
            let id =
                valid.ok_or_else(|| format!("the id of `{token}` is {id}, not a number below {MOST_IDS}"))?;
            place(&mut pieces, id as usize, spelling.bytes(token));
        }

        // `from_str` would parse the file's text a second time.
        tokenizers::canonicalize_value(&mut root)?;
        let encoder = tokenizers::from_json(&root.to_string())?;
        // The library looks for an implementation of a pattern only when it splits a text.
        if encoder
            .encode("a", &EncodeOptions::no_specials().without_truncation().without_padding())
            .wait()
            .is_err()
        {
            return Err(format!("this `pre_tokenizer` is not supported: {}", root["pre_tokenizer"]).into());
        }
        for token in added {
            if let Some(id) = encoder.token_to_id(&token) {
                let bytes =
                    if spelling == Spelling::ByteLevel { token.into() } else { spelling.bytes(&token) };
                place(&mut pieces, id as usize, bytes);
            }
        }
        Ok(Self { encoder, pieces, strips_first_space })
    }
}

fn place(pieces: &mut Vec<Vec<u8>>, id: usize, bytes: Vec<u8>) {
    pieces.resize(pieces.len().max(id + 1), Vec::new());
    pieces[id] = bytes;
}

/// Gives the texts of all added tokens.
fn add_tokens(root: &mut Map<String, Value>, added: Vec<Added>) -> tokenizers::Result<HashSet<String>> {
    let list = root.entry("added_tokens").or_insert(json!([]));
    let list = list.as_array_mut().ok_or("`added_tokens` is not a list")?;
    let mut texts: HashSet<_> =
        list.iter().filter_map(|token| Some(token["content"].as_str()?.into())).collect();
    for token in added.into_iter().filter(|token| texts.insert(token.content.clone())) {
        let mut entry = json!(token);
        // The library demands an id, but takes the vocabulary's or the next free one, as transformers does.
        entry["id"] = 0.into();
        list.push(entry);
    }
    Ok(texts)
}

/// The spelling, and whether a first space is dropped.
fn read_decoder(decoder: &Value) -> Result<(Spelling, bool), String> {
    let replace = json!({"type": "Replace", "pattern": {"String": SPACE_MARK}, "content": " "});
    let strip = json!({"type": "Strip", "content": " ", "start": 1, "stop": 0});
    let llama = [replace, json!({"type": "ByteFallback"}), json!({"type": "Fuse"}), strip];
    match decoder["decoders"].as_array().map_or(std::slice::from_ref(decoder), Vec::as_slice) {
        [step] if step["type"] == "ByteLevel" => Ok((Spelling::ByteLevel, false)),
        [step] if step["type"] == "Metaspace" && step["replacement"] == SPACE_MARK => {
            Ok((Spelling::SentencePiece { has_byte_fallback: false }, step["prepend_scheme"] != "never"))
        }
        steps if steps == llama || steps == &llama[..3] => {
            Ok((Spelling::SentencePiece { has_byte_fallback: true }, steps == llama))
        }
        _ => Err(format!("the `decoder` is neither byte-level nor SentencePiece's, but {decoder}")),
    }
}
