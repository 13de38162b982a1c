//! Which files of a repository a model needs.

use serde::Deserialize;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use wgsparse_gpu::Result;

use super::cache::Revision;
use super::name::{Name, is_inside};
use crate::files::{fault, read_json};

const CONFIG: &str = "config.json";
const SINGLE: &str = "model.safetensors";
const INDEX: &str = "model.safetensors.index.json";
/// All that a checkpoint or a tokenizer looks at, but for the weights.
const SMALL_FILES: [&str; 8] = [
    CONFIG,
    "generation_config.json",
    "hadamard_packing.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    "chat_template.json",
    "tokenizer.json",
];

pub(super) struct Selection {
    /// In the order in which they are fetched.
    pub files: Vec<String>,
    is_gguf: bool,
}

impl Selection {
    pub fn new(name: &Name, revision: &Revision) -> Result<Self, String> {
        let has = |file: &&str| revision.files.contains(*file);
        if let (None, true, Some(weights)) = (name.file, has(&CONFIG), [SINGLE, INDEX].into_iter().find(has))
        {
            let files = SMALL_FILES.into_iter().filter(has).chain([weights]).map(String::from).collect();
            return Ok(Self { files, is_gguf: false });
        }
        let is_model = |file: &&str| file.ends_with(".gguf") && is_inside(file) && parts(file)[0] == *file;
        let models: Vec<_> = revision.files.iter().map(String::as_str).filter(is_model).collect();
        let list = if models.is_empty() { "none".into() } else { models.join(", ") };
        match (name.file, &models[..]) {
            (Some(file), _) if !has(&file) => {
                Err(format!("the repository has no such file; its GGUF files: {list}"))
            }
            (Some(file), _) | (None, &[file]) => Ok(Self { files: parts(file), is_gguf: true }),
            (None, []) => Err(format!(
                "the repository has neither a GGUF file, nor a {CONFIG} with {SINGLE} or {INDEX}"
            )),
            (None, _) => Err(format!("choose a GGUF file, as {}/FILE: {list}", name.repository)),
        }
    }

    /// The further files that the index names, once it is in the snapshot.
    pub fn shards(&self, snapshot: &Path) -> Result<Vec<String>> {
        #[derive(Deserialize)]
        struct Index {
            weight_map: BTreeMap<String, String>,
        }
        if !self.files.iter().any(|file| file == INDEX) {
            return Ok(Vec::new());
        }
        let path = snapshot.join(INDEX);
        let shards: BTreeSet<_> = read_json::<Index>(&path)?.weight_map.into_values().collect();
        match shards.iter().find(|shard| !is_inside(shard)) {
            Some(shard) => {
                Err(fault(&path, format!("the shard `{shard}` is not a plain name inside the directory")))
            }
            None => Ok(shards.into_iter().collect()),
        }
    }

    pub fn path(&self, snapshot: &Path) -> PathBuf {
        if self.is_gguf { snapshot.join(&self.files[0]) } else { snapshot.to_owned() }
    }
}

/// All parts of a file that is named like `NAME-00001-of-00003.gguf`, or else the file itself.
fn parts(file: &str) -> Vec<String> {
    let split = || {
        let (rest, count) = file.strip_suffix(".gguf")?.rsplit_once("-of-")?;
        let (stem, number) = rest.rsplit_once('-')?;
        let parse = |digits: &str| digits.parse::<u16>().ok().filter(|&value| digits.len() == 5 && value > 0);
        let part = |number| format!("{stem}-{number:05}-of-{count}.gguf");
        Some((1..=parse(number).and(parse(count))?).map(part).collect())
    };
    split().unwrap_or_else(|| vec![file.to_owned()])
}
