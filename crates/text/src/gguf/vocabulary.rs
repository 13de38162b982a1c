//! The tokens of a GGUF file, with their types and roles.

use tokenizers::models::bpe::Vocab;
use wgsparse_gpu::Result;

use super::{Metadata, ends};
use crate::spelling::Spelling;

const NORMAL: i32 = 1;
const UNKNOWN: i32 = 2;
const CONTROL: i32 = 3;
const USER_DEFINED: i32 = 4;
const UNUSED: i32 = 5;

pub(super) struct Vocabulary {
    pub tokens: Vec<String>,
    pub ids: Vocab,
    types: Vec<i32>,
    pub unknown: Option<u32>,
    pub bos: Option<u32>,
    pub eos: Option<u32>,
}

impl Vocabulary {
    pub fn read(metadata: &Metadata, is_sentencepiece: bool) -> Result<Self> {
        let tokens: Vec<String> = metadata.require("tokens")?;
        if tokens.iter().all(String::is_empty) {
            return Err(metadata.refuse("tokens", "is empty"));
        }
        let ids = tokens.iter().cloned().zip(0..).filter(|(token, _)| !token.is_empty()).collect();
        let types = metadata.get("token_type")?.unwrap_or_else(|| vec![NORMAL; tokens.len()]);
        let mut vocabulary = Self { tokens, ids, types, unknown: None, bos: None, eos: None };
        vocabulary.check_length(metadata, "token_type", vocabulary.types.len())?;

        let role = |name, usual: u32| -> Result<_> {
            let has_usual = is_sentencepiece && (usual as usize) < vocabulary.tokens.len();
            Ok(vocabulary.role(metadata, name)?.or(has_usual.then_some(usual)))
        };
        (vocabulary.unknown, vocabulary.bos, vocabulary.eos) =
            (role("unknown", 0)?, role("bos", 1)?, role("eos", 2)?);
        // Older converters gave these the type of ordinary tokens.
        for id in ends::MARKERS.iter().filter_map(|&token| vocabulary.ids.get(token)) {
            vocabulary.types[*id as usize] = CONTROL;
        }
        Ok(vocabulary)
    }

    pub fn check_length(&self, metadata: &Metadata, key: &str, length: usize) -> Result<()> {
        match self.tokens.len() {
            count if count == length => Ok(()),
            count => Err(metadata.refuse(key, format!("has {length} entries for {count} tokens"))),
        }
    }

    pub fn role(&self, metadata: &Metadata, name: &str) -> Result<Option<u32>> {
        let (key, count) = (format!("{name}_token_id"), self.tokens.len());
        match metadata.get::<u32>(&key)? {
            Some(id) if id as usize >= count => {
                Err(metadata.refuse(&key, format!("is {id}, but there are {count} tokens")))
            }
            id => Ok(id),
        }
    }

    /// Whether a token is plain text that is found before the text is split.
    pub fn is_literal(&self, id: usize) -> bool {
        matches!(self.types[id], UNKNOWN | CONTROL | USER_DEFINED)
    }

    pub fn literal_tokens(&self) -> impl Iterator<Item = &str> {
        self.tokens.iter().enumerate().filter(|&(id, _)| self.is_literal(id)).map(|(_, token)| token.as_str())
    }

    pub fn pieces(&self, spelling: Spelling) -> Vec<Vec<u8>> {
        let bytes = |(id, token): (usize, &String)| match self.types[id] {
            // These pad the vocabulary to the size of the embedding.
            UNUSED => Vec::new(),
            _ if self.is_literal(id) => token.clone().into(),
            _ => spelling.bytes(token),
        };
        self.tokens.iter().enumerate().map(bytes).collect()
    }
}
