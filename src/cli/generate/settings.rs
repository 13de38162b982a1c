//! What a model's generation_config.json recommends. The flags alone decide how tokens are chosen, so this only tells.

use serde_json::{Map, Value, json};
use std::path::Path;
use wgsparse_formats::text::{decode, printable};

/// The settings there that would change the text in transformers, each with its value.
pub fn not_applied(model: &Path) -> Vec<String> {
    let neutral = [
        ("do_sample", json!(false)),
        ("temperature", json!(1.0)),
        ("top_k", json!(0.0)),
        ("top_p", json!(1.0)),
        ("min_p", json!(0.0)),
        ("repetition_penalty", json!(1.0)),
        ("no_repeat_ngram_size", json!(0.0)),
        ("num_beams", json!(1.0)),
        ("suppress_tokens", json!([])),
        ("bad_words_ids", json!([])),
    ];
    // The tokenizer has refused a damaged file.
    let bytes = std::fs::read(model.join("generation_config.json")).unwrap_or_default();
    let keys: Map<String, Value> = serde_json::from_str(&decode(&bytes)).unwrap_or_default();
    let changed = neutral.into_iter().filter_map(|(key, neutral)| {
        let value = keys.get(key).filter(|value| !value.is_null())?;
        let is_neutral = value.as_f64().map_or(value.clone(), Value::from) == neutral;
        (!is_neutral).then(|| format!("{key} {:.40}", printable(&value.to_string())))
    });
    changed.collect()
}
