use serde_json::{Value, json};
use std::fs;
use wgsparse_text::{Message, Tokenizer};

use crate::{Scratch, assert_fails, expected, fixture, id_of, open};

const TOKENIZER: &str = "tokenizer.json";
const CONFIG: &str = "tokenizer_config.json";

#[test]
fn end_tokens_come_from_every_file() {
    assert_eq!(open("spm").end_tokens(), [2]);
    let scratch = Scratch::of("spm")
        .write("config.json", r#"{"eos_token_id": 9, "text_config": {"eos_token_id": [8]}}"#)
        .write("generation_config.json", r#"{"eos_token_id": [7, 2, 9]}"#);
    assert_eq!(scratch.open().unwrap().end_tokens(), [2, 7, 8, 9]);
    let scratch = scratch.write("generation_config.json", r#"{"eos_token_id": "2"}"#);
    assert_fails(scratch.open(), &["generation_config.json", "`eos_token_id`", "a token id or a list"]);
}

#[test]
fn gpt_oss_stops_after_a_turn_and_not_after_a_message() {
    for tokenizer in ["gpt-4o", "gpt-4o.gguf"].map(open) {
        let ends = ["<|endoftext|>", "<|return|>", "<|call|>"].map(|token| id_of(&tokenizer, token));
        assert_eq!(tokenizer.end_tokens(), ends);
    }
}

#[test]
fn older_directories_name_their_tokens_in_another_file() {
    let scratch = Scratch::of("spm")
        .edit(TOKENIZER, |json| json["added_tokens"] = json!([]))
        .write(CONFIG, r#"{"chat_template": "{{ bos_token }}{{ eos_token }}", "eos_token": "<unk>"}"#)
        .write("special_tokens_map.json", r#"{"bos_token": "<s>", "eos_token": {"content": "</s>"}}"#);
    let tokenizer = scratch.open().unwrap();
    let chat = tokenizer.render_chat(&[Message::new("user", "")]).unwrap();
    assert_eq!(tokenizer.encode(&chat, false).unwrap(), [1, 2]);
    assert_eq!(tokenizer.end_tokens(), [2]);
}

#[test]
fn files_saved_on_windows_read_the_same() {
    let expected = expected();
    let utf8: fn(&str) -> Vec<u8> = |text| text.into();
    for encode in [utf8, |text| text.encode_utf16().flat_map(u16::to_le_bytes).collect()] {
        let scratch = [TOKENIZER, CONFIG].into_iter().fold(Scratch::of("qwen2"), |scratch, name| {
            let json: Value =
                serde_json::from_slice(&fs::read(fixture("qwen2").join(name)).unwrap()).unwrap();
            scratch.write(name, encode(&format!("\u{feff}{json:#}").replace('\n', "\r\n")))
        });
        let tokenizer = scratch.open().unwrap();
        let ids: Vec<_> = expected.texts.iter().map(|text| tokenizer.encode(text, true).unwrap()).collect();
        assert_eq!(ids, expected.tokenizers["qwen2"].framed);
    }
}

#[test]
fn a_damaged_file_is_named() {
    for name in [TOKENIZER, CONFIG, "special_tokens_map.json", "config.json", "generation_config.json"] {
        for (contents, problem) in [
            ("", "cut short"),
            (r#"{"a": [1"#, "cut short"),
            ("[]", "damaged"),
            ("<html>", "damaged"),
            ("version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        ] {
            assert_fails(Scratch::of("spm").write(name, contents).open(), &[name, problem]);
        }
    }
    assert_fails(Tokenizer::open(tempfile::tempdir().unwrap()), &["there is no tokenizer.json"]);
    assert_fails(Tokenizer::open(fixture("absent")), &["absent"]);
    assert_fails(Tokenizer::open(fixture("spm/tokenizer.json")), &["give its directory"]);
}

#[test]
fn what_is_not_implemented_or_not_consistent_is_refused_by_name() {
    for (pointer, value, problem) in [
        ("/model/type", json!("Unigram"), "`Unigram`"),
        ("/model/dropout", json!(0.5), "dropout"),
        ("/model/vocab/a", json!(4_000_000_000_u32), "the id of `a`"),
        ("/model/vocab", json!([]), "`vocab`"),
        ("/model/merges/0", json!(["nothing", "here"]), "nothing"),
        ("/decoder", json!({"type": "WordPiece"}), "WordPiece"),
        ("/normalizer", json!({"type": "Novel"}), "Novel"),
        ("/pre_tokenizer/pretokenizers/0/pattern/Regex", json!("[xy]+"), "[xy]+"),
        ("/added_tokens", json!(3), "`added_tokens`"),
    ] {
        let scratch =
            Scratch::of("llama-bpe").edit(TOKENIZER, |json| *json.pointer_mut(pointer).unwrap() = value);
        assert_fails(scratch.open(), &[TOKENIZER, problem]);
    }
    for key in ["split_special_tokens", "fix_mistral_regex"] {
        assert_fails(Scratch::of("spm").edit(CONFIG, |json| json[key] = json!(true)).open(), &[CONFIG, key]);
    }
}
