use serde_json::{Value, json};
use std::fs;
use wgsparse_gpu::Result;
use wgsparse_text::{Message, Tokenizer};

use crate::{assert_fails, expected, fixture, open};

fn open_bytes(bytes: &[u8]) -> Result<Tokenizer> {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("model.gguf");
    fs::write(&path, bytes).unwrap();
    Tokenizer::open(path)
}

/// The code of a value's type, and its bytes.
fn encode(value: &Value) -> (u32, Vec<u8>) {
    match value {
        Value::Bool(flag) => (7, vec![u8::from(*flag)]),
        Value::String(text) => (8, [&(text.len() as u64).to_le_bytes(), text.as_bytes()].concat()),
        Value::Array(items) => {
            let code = items.first().map_or(4, |item| encode(item).0);
            let start = [&code.to_le_bytes()[..], &(items.len() as u64).to_le_bytes()].concat();
            (9, start.into_iter().chain(items.iter().flat_map(|item| encode(item).1)).collect())
        }
        number => (4, (number.as_u64().unwrap() as u32).to_le_bytes().into()),
    }
}

/// A vocabulary of four tokens with some keys changed, or removed by a null.
fn changed(changes: Value) -> Result<Tokenizer> {
    let base =
        json!({"model": "gpt2", "pre": "qwen2", "tokens": ["a", "b", "ab", "</s>"], "merges": ["a b"]});
    let mut keys = base.as_object().unwrap().clone();
    keys.extend(changes.as_object().unwrap().clone());
    keys.retain(|_, value| !value.is_null());
    let mut bytes = [&b"GGUF\x03\0\0\0"[..], &[0; 8], &(keys.len() as u64).to_le_bytes()].concat();
    for (key, value) in keys {
        let (code, value) = encode(&value);
        bytes.extend(
            [encode(&json!(format!("tokenizer.ggml.{key}"))).1, code.to_le_bytes().into(), value].concat(),
        );
    }
    open_bytes(&bytes)
}

#[test]
fn end_tokens_are_those_of_llama_cpp() {
    let truths = expected().tokenizers;
    let ends: Vec<_> = truths.iter().filter_map(|(name, truth)| Some((name, truth.ends.as_ref()?))).collect();
    assert_eq!(ends.len(), 9);
    for (name, ends) in ends {
        assert_eq!(open(name).end_tokens(), ends, "{name}");
    }
}

#[test]
fn an_ordinary_token_ends_generation_only_by_its_role() {
    assert!(changed(json!({})).unwrap().end_tokens().is_empty());
    assert_eq!(changed(json!({"token_type": [1, 1, 1, 3]})).unwrap().end_tokens(), [3]);
    let roles = json!({"eos_token_id": 2, "eot_token_id": 0, "eom_token_id": 1});
    assert_eq!(changed(roles).unwrap().end_tokens(), [0, 1, 2]);
}

#[test]
fn the_file_says_what_surrounds_a_text() {
    let ids = |changes| changed(changes).unwrap().encode("ab", true).unwrap();
    assert_eq!(ids(json!({"pre": "llama-bpe", "add_bos_token": false})), [2]);
    let both = json!({"add_bos_token": true, "bos_token_id": 1, "add_eos_token": true, "eos_token_id": 3});
    assert_eq!(ids(both), [1, 2, 3]);
}

#[test]
fn the_file_may_ask_for_composed_characters() {
    // The last token spells the two bytes of an e with an acute accent.
    let keys = json!({"tokens": ["Ã", "©", "Ã©"], "merges": ["Ã ©"], "normalizer.nfc": true});
    assert_eq!(changed(keys).unwrap().encode("e\u{301}", false).unwrap(), [2]);
}

#[test]
fn what_is_not_implemented_or_not_consistent_is_refused_by_name() {
    for (changes, problem) in [
        (json!({"model": "bert"}), "`tokenizer.ggml.model` is `bert`; supported: gpt2, llama"),
        (json!({"model": null}), "`tokenizer.ggml.model` is missing"),
        (json!({"pre": "falcon"}), "`tokenizer.ggml.pre` is `falcon`; supported: gpt-2"),
        (json!({"pre": null}), "`tokenizer.ggml.pre` is missing"),
        (json!({"remove_extra_whitespaces": true}), "remove_extra_whitespaces"),
        (json!({"suppress_tokens": [1]}), "suppress_tokens"),
        (json!({"tokens": []}), "`tokenizer.ggml.tokens` is empty"),
        (json!({"tokens": [1]}), "`tokenizer.ggml.tokens`"),
        (json!({"token_type": [1]}), "has 1 entries for 4 tokens"),
        (json!({"merges": ["ab"]}), "not two tokens"),
        (json!({"merges": ["b a"]}), "the vocabulary is damaged"),
        (json!({"eos_token_id": 4}), "`tokenizer.ggml.eos_token_id` is 4, but there are 4 tokens"),
        (json!({"add_bos_token": true}), "`tokenizer.ggml.bos_token_id` is missing"),
        (json!({"model": "llama"}), "`tokenizer.ggml.scores` is missing"),
        (json!({"model": "llama", "scores": [0]}), "has 1 entries for 4 tokens"),
    ] {
        assert_fails(changed(changes), &["model.gguf", problem]);
    }
    let chat = changed(json!({})).unwrap().render_chat(&[Message::new("user", "a")]);
    assert_fails(chat, &["model.gguf", "no chat template"]);
}

#[test]
fn damage_gives_errors_and_no_panics() {
    for name in ["qwen2.gguf", "spm.gguf"] {
        let bytes = fs::read(fixture(name)).unwrap();
        assert_fails(open_bytes(&bytes[..bytes.len() / 2]), &["model.gguf", "cut short"]);
        let is_refused = |&at: &usize| {
            let mut bytes = bytes.clone();
            bytes[at] ^= 1;
            open_bytes(&bytes).and_then(|tokenizer| tokenizer.encode("Hello <s> 🦀", true)).is_err()
        };
        assert!((0..bytes.len()).step_by(199).filter(is_refused).count() > 10, "{name}");
    }
}
