//! The tokenizer of a Hugging Face directory. Its tokenizer.json alone decides how text is split and framed.

mod keys;
mod template;
mod tokenizer_json;

use serde::Deserialize;
use serde_json::Value;
use std::collections::BTreeMap;
use std::path::Path;
use wgsparse_gpu::Result;

use crate::Tokenizer;
use crate::files::{fault, is_present};
use crate::tokenizer::HARMONY_ENDS;
use keys::Keys;
use tokenizer_json::{Added, TokenizerJson};

const NAMED_TOKENS: [&str; 7] =
    ["bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"];
/// With these, transformers gives other ids than tokenizer.json does.
const REFUSED_FLAGS: [&str; 2] = ["split_special_tokens", "fix_mistral_regex"];

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a token id or a list of them")]
enum Ids {
    One(u32),
    Many(Vec<u32>),
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a token as a text, or as an object with a `content`")]
enum Token {
    Text(String),
    Object(Added),
}

impl Token {
    fn into_special(self) -> Added {
        match self {
            Self::Text(content) => Added { content, special: true, ..Default::default() },
            Self::Object(added) => Added { special: true, ..added },
        }
    }
}

pub(crate) fn open(root: &Path) -> Result<Tokenizer> {
    let path = root.join("tokenizer.json");
    if !is_present(&path) {
        let problem =
            "there is no tokenizer.json; transformers' `save_pretrained` makes one from older files";
        return Err(fault(root, problem));
    }
    let config = Keys::read(root, "tokenizer_config.json")?;
    for key in REFUSED_FLAGS {
        if config.get(key)? == Some(true) {
            return Err(fault(&config.path, format!("`{key}` is true, which is not supported")));
        }
    }
    let (added, named) = special_tokens(root, &config)?;
    let TokenizerJson { encoder, pieces, strips_first_space } = TokenizerJson::read(&path, added)?;

    let mut end_tokens = configured_ends(root)?;
    end_tokens.extend(named.get("eos_token").and_then(|token| encoder.token_to_id(token)));
    // The first releases of gpt-oss list only one of the two.
    if let [Some(answer), Some(call)] = HARMONY_ENDS.map(|token| encoder.token_to_id(token)) {
        end_tokens.extend([answer, call]);
    }
    let template = template::find(root, &config, named);
    Ok(Tokenizer { path, encoder, pieces, strips_first_space, end_tokens, template })
}

/// The tokens that the settings add to those of tokenizer.json, and the texts of those that have a role.
fn special_tokens(root: &Path, config: &Keys) -> Result<(Vec<Added>, BTreeMap<&'static str, String>)> {
    let listed: Option<BTreeMap<u32, Added>> = config.get("added_tokens_decoder")?;
    // As in transformers, the older file counts only without that list, and then overrides the newer one.
    let older = listed.is_none().then(|| Keys::read(root, "special_tokens_map.json")).transpose()?;
    let mut added: Vec<_> = listed.unwrap_or_default().into_values().collect();
    let mut named = BTreeMap::new();
    for keys in [config].into_iter().chain(&older) {
        for name in NAMED_TOKENS {
            if let Some(token) = keys.get(name)?.map(Token::into_special) {
                named.insert(name, token.content.clone());
                added.push(token);
            }
        }
        for key in ["additional_special_tokens", "extra_special_tokens"] {
            let tokens: Vec<Token> = match keys.get(key)? {
                Some(Value::Object(by_name)) => keys.parse(key, by_name.into_values().collect())?,
                Some(list) => keys.parse(key, list)?,
                None => Vec::new(),
            };
            added.extend(tokens.into_iter().map(Token::into_special));
        }
    }
    Ok((added, named))
}

fn configured_ends(root: &Path) -> Result<Vec<u32>> {
    let config = Keys::read(root, "config.json")?;
    let mut ends = Vec::new();
    for keys in [config.under("text_config")?, config, Keys::read(root, "generation_config.json")?] {
        match keys.get("eos_token_id")? {
            Some(Ids::One(id)) => ends.push(id),
            Some(Ids::Many(ids)) => ends.extend(ids),
            None => {}
        }
    }
    Ok(ends)
}
