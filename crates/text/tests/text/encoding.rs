use wgsparse_text::{Message, TextDecoder, Tokenizer};

use crate::{expected, open};

#[test]
fn ids_are_those_of_transformers_and_llama_cpp() {
    let expected = expected();
    assert_eq!(expected.tokenizers.len(), 17);
    for (name, truth) in &expected.tokenizers {
        let tokenizer = open(name);
        for (index, text) in expected.texts.iter().enumerate() {
            // llama.cpp only approximates these two patterns, and cuts a word at a combining mark.
            let truth = match name.strip_suffix(".gguf") {
                Some(name @ ("gpt-4o" | "tekken")) if text.contains('\u{301}') => &expected.tokenizers[name],
                _ => truth,
            };
            assert_eq!(tokenizer.encode(text, true).unwrap(), truth.framed[index], "{name}: {text:?}");
            assert_eq!(tokenizer.encode(text, false).unwrap(), truth.plain[index], "{name}: {text:?}");
        }
    }
}

#[test]
fn the_texts_tell_all_pre_tokenizers_apart() {
    let truths = expected().tokenizers;
    // The last texts have special tokens, which differ anyway.
    let mut ids: Vec<_> =
        truths.values().filter(|truth| truth.ends.is_some()).map(|truth| &truth.plain[..9]).collect();
    ids.sort();
    ids.dedup();
    assert_eq!(ids.len(), 9);
}

#[test]
fn the_types_cross_threads() {
    fn same_in_a_thread<T: Send + Sync>(value: T) -> T {
        std::thread::scope(|scope| scope.spawn(|| value).join().unwrap())
    }
    let tokenizer: Tokenizer = same_in_a_thread(open("qwen2"));
    let decoder: TextDecoder = same_in_a_thread(tokenizer.decoder(&[]));
    assert_eq!(decoder.finish(), "");
    assert_eq!(same_in_a_thread(Message::new("user", "Hi")).content, "Hi");
}
