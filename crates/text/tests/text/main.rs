//! transformers and llama.cpp wrote what these tests expect: see `tests/data/text/generate.py`.

mod chat;
mod decoding;
mod directory;
mod encoding;
mod gguf;

use serde::Deserialize;
use serde_json::Value;
use std::collections::BTreeMap;
use std::fmt::Debug;
use std::fs;
use std::path::{Path, PathBuf};
use tempfile::TempDir;
use wgsparse_gpu::Result;
use wgsparse_text::Tokenizer;

#[derive(Deserialize)]
struct Expected {
    texts: Vec<String>,
    tokenizers: BTreeMap<String, Truth>,
    messages: Vec<(String, String)>,
    /// Templates and what they give.
    chats: Vec<(String, String)>,
}

#[derive(Deserialize)]
struct Truth {
    framed: Vec<Vec<u32>>,
    plain: Vec<Vec<u32>>,
    /// Only from transformers.
    decoded: Option<Vec<String>>,
    /// Only from llama.cpp.
    ends: Option<Vec<u32>>,
}

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/data/text").join(name)
}

fn expected() -> Expected {
    serde_json::from_slice(&fs::read(fixture("expected.json")).unwrap()).unwrap()
}

fn open(name: &str) -> Tokenizer {
    Tokenizer::open(fixture(name)).unwrap()
}

fn id_of(tokenizer: &Tokenizer, token: &str) -> u32 {
    let [id] = tokenizer.encode(token, false).unwrap()[..] else { panic!("{token} is not one token") };
    id
}

#[track_caller]
fn assert_fails(result: Result<impl Debug>, parts: &[&str]) {
    let message = result.unwrap_err().to_string();
    assert!(parts.iter().all(|part| message.contains(part)), "{message:?} lacks one of {parts:?}");
}

/// A copy of a directory, to be changed.
struct Scratch(TempDir);

impl Scratch {
    fn of(name: &str) -> Self {
        let scratch = Self(tempfile::tempdir().unwrap());
        for entry in fs::read_dir(fixture(name)).unwrap().map(Result::unwrap) {
            fs::copy(entry.path(), scratch.0.path().join(entry.file_name())).unwrap();
        }
        scratch
    }

    fn write(self, name: &str, contents: impl AsRef<[u8]>) -> Self {
        fs::write(self.0.path().join(name), contents).unwrap();
        self
    }

    fn edit(self, name: &str, change: impl FnOnce(&mut Value)) -> Self {
        let mut json = serde_json::from_slice(&fs::read(self.0.path().join(name)).unwrap()).unwrap();
        change(&mut json);
        self.write(name, json.to_string())
    }

    fn open(&self) -> Result<Tokenizer> {
        Tokenizer::open(self.0.path())
    }
}
