use wgsparse_text::Tokenizer;

use crate::{expected, id_of, open};

/// In the SentencePiece vocabularies, the bytes follow three special tokens.
fn byte_ids(bytes: &[u8]) -> Vec<u32> {
    bytes.iter().map(|&byte| u32::from(byte) + 3).collect()
}

/// What each id gives, and then what is left.
fn stream(tokenizer: &Tokenizer, prompt: &[u32], ids: &[u32]) -> Vec<String> {
    let mut decoder = tokenizer.decoder(prompt);
    let mut texts: Vec<_> = ids.iter().map(|&id| decoder.push(id).unwrap()).collect();
    texts.push(decoder.finish());
    texts
}

#[test]
fn streams_give_the_text_of_transformers_wherever_the_prompt_ends() {
    let mut checked = 0;
    for (name, truth) in expected().tokenizers {
        let tokenizer = open(&name);
        for (ids, text) in truth.plain.iter().zip(truth.decoded.iter().flatten()) {
            let whole = stream(&tokenizer, &[], ids);
            assert_eq!(&whole.concat(), text, "{name}");
            for cut in 0..ids.len() {
                assert_eq!(stream(&tokenizer, &ids[..cut], &ids[cut..]), whole[cut..], "{name}: {text:?}");
            }
            checked += 1;
        }
    }
    assert_eq!(checked, 8 * 11);
}

#[test]
fn the_ids_of_llama_cpp_give_their_text_back() {
    let expected = expected();
    for name in ["qwen2.gguf", "olmo.gguf", "gpt-4o.gguf", "spm.gguf", "spm-unprefixed.gguf"] {
        let tokenizer = open(name);
        for (ids, text) in expected.tokenizers[name].plain.iter().zip(&expected.texts) {
            // Encoding puts a space after each special token.
            let spaced = text.replace("s>", "s> ");
            assert_eq!(
                &stream(&tokenizer, &[], ids).concat(),
                if name == "spm.gguf" { &spaced } else { text }
            );
        }
    }
}

#[test]
fn a_continuation_keeps_its_first_space() {
    for tokenizer in ["spm", "spm.gguf"].map(open) {
        let [hello, world] = ["Hello", "world"].map(|text| tokenizer.encode(text, false).unwrap());
        assert_eq!(stream(&tokenizer, &hello, &world).concat(), " world");
        assert_eq!(stream(&tokenizer, &[], &world).concat(), "world");
    }
}

#[test]
fn a_character_comes_with_its_last_byte() {
    let tokenizer = open("spm.gguf");
    let texts = |bytes: &[u8]| stream(&tokenizer, &[1], &byte_ids(bytes));
    assert_eq!(texts("🦀a".as_bytes()), ["", "", "", "🦀", "a", ""]);
    assert_eq!(texts("\u{fffd}".as_bytes()), ["", "", "\u{fffd}", ""]);
    assert_eq!(
        texts(b"\xc3\xa9\xff\xc3a\xf0\x9f"),
        ["", "é", "\u{fffd}", "", "\u{fffd}a", "", "", "\u{fffd}"]
    );
}

#[test]
fn stray_bytes_do_not_pile_up() {
    let texts = stream(&open("spm"), &[], &byte_ids(&[0x80; 50_000]));
    assert!(texts[..50_000].iter().all(|text| text == "\u{fffd}"));
}

#[test]
fn padding_ids_give_nothing() {
    for tokenizer in ["llama-bpe", "llama-bpe.gguf"].map(open) {
        let padding = id_of(&tokenizer, "<think>") + 1;
        let mut ids = tokenizer.encode("🦀", false).unwrap();
        ids.splice(1..1, [padding, padding + 1, u32::MAX]);
        assert_eq!(stream(&tokenizer, &[padding], &ids).concat(), "🦀");
    }
}
