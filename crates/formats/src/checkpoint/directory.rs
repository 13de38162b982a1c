//! A Hugging Face directory: config.json, and one safetensors file or shards with an index.

use serde::Deserialize;
use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};
use std::sync::OnceLock;
use wgsparse_gpu::Result;

use super::store::{Listed, Store};
use super::{Checkpoint, config_json};
use crate::safetensors;
use crate::stored::file::{DataFile, fault};
use crate::stored::{Stored, Tensors};
use crate::text::printable;

const CONFIG: &str = "config.json";
const SINGLE: &str = "model.safetensors";
const INDEX: &str = "model.safetensors.index.json";
const HADAMARD: &str = "hadamard_packing.json";
/// Room for 500,000 tensors.
const MOST_INDEX_BYTES: u64 = 64 << 20;

pub(super) fn open(root: &Path) -> Result<Checkpoint> {
    let has = |name| holds(root, name);
    if !has(CONFIG) {
        return Err(fault(
            root,
            format!("there is no {CONFIG}; give a model's directory, or a GGUF file itself"),
        ));
    }
    if has(HADAMARD) {
        let problem = "this says that the weights need a Hadamard transform, which is not supported";
        return Err(fault(&root.join(HADAMARD), problem));
    }
    let description = config_json::read(&root.join(CONFIG))?;
    // In transformers' order.
    let store: Box<dyn Store> = if has(SINGLE) {
        let tensors = safetensors::read(&DataFile::open(&root.join(SINGLE))?)?;
        Box::new(Listed { paths: vec![root.join(CONFIG), root.join(SINGLE)], tensors })
    } else if has(INDEX) {
        Box::new(Shards::open(root)?)
    } else {
        return Err(fault(root, format!("there is no {SINGLE} and no {INDEX}; only safetensors are read")));
    };
    Ok(Checkpoint::new(root, description, store))
}

/// A broken link counts, so that an error names it.
fn holds(root: &Path, name: &str) -> bool {
    root.join(name).symlink_metadata().is_ok()
}

/// If `root` holds a model: the files, present or not, that decide what [`open`] loads from it.
#[cfg(feature = "files")]
pub(crate) fn reserved_names(root: &Path) -> Vec<String> {
    if !(holds(root, INDEX) || holds(root, CONFIG) && holds(root, SINGLE)) {
        return Vec::new();
    }
    let shards = Shards::open(root).into_iter().flat_map(|shards| shards.opened.into_keys());
    [CONFIG, SINGLE, INDEX, HADAMARD].map(String::from).into_iter().chain(shards).collect()
}

struct Shards {
    root: PathBuf,
    /// The shard of each tensor.
    homes: BTreeMap<String, String>,
    /// The tensors of each shard. A shard's header is read once, however many of them are taken.
    opened: BTreeMap<String, OnceLock<Tensors>>,
}

impl Shards {
    fn open(root: &Path) -> Result<Self> {
        #[derive(Deserialize)]
        struct Index {
            weight_map: BTreeMap<String, String>,
        }
        let file = DataFile::open(&root.join(INDEX))?;
        let homes = file.json::<Index>(MOST_INDEX_BYTES)?.weight_map;
        let opened: BTreeMap<_, _> = homes.values().map(|shard| (shard.clone(), OnceLock::new())).collect();
        if let Some(name) = opened.keys().find(|name| !is_inside(name)) {
            return Err(file.fault(format!("the shard `{name}` is not a plain name inside the directory")));
        }
        Ok(Self { root: root.to_owned(), homes, opened })
    }

    /// The tensors of the shard in which the index puts `name`.
    fn beside(&self, name: &str) -> Result<&Tensors> {
        let shard = &self.homes[name];
        if let Some(tensors) = self.opened[shard].get() {
            return Ok(tensors);
        }
        let path = self.root.join(shard);
        if matches!(path.try_exists(), Ok(false)) {
            return Err(fault(&path, format!("this shard is missing, and the index puts `{name}` in it")));
        }
        let tensors = safetensors::read(&DataFile::open(&path)?)?;
        Ok(self.opened[shard].get_or_init(|| tensors))
    }
}

/// Only the name is judged: in the hub's cache, every file is a link out of the directory.
fn is_inside(name: &str) -> bool {
    let descends = Path::new(name).components().all(|part| matches!(part, Component::Normal(_)));
    descends && (1..=255).contains(&name.len()) && printable(name) == name
}

impl Store for Shards {
    fn paths(&self) -> Vec<PathBuf> {
        [CONFIG, INDEX]
            .into_iter()
            .chain(self.opened.keys().map(String::as_str))
            .map(|name| self.root.join(name))
            .collect()
    }

    fn names(&self) -> Vec<&str> {
        self.homes.keys().map(String::as_str).collect()
    }

    fn has(&self, name: &str) -> bool {
        self.homes.contains_key(name)
    }

    fn get(&self, name: &str) -> Result<Option<&Stored>> {
        let Some(shard) = self.homes.get(name) else { return Ok(None) };
        let misplaced =
            || fault(&self.root.join(shard), format!("there is no `{name}`, though the index puts it here"));
        self.beside(name)?.get(name).map(Some).ok_or_else(misplaced)
    }

    fn select(&self, is_wanted: &dyn Fn(&str) -> bool) -> Result<Vec<&Stored>> {
        let (mut tensors, mut shards) = (Vec::new(), BTreeMap::new());
        for (name, shard) in self.homes.iter().filter(|(name, _)| is_wanted(name)) {
            tensors.extend(self.get(name)?);
            shards.insert(shard, self.beside(name)?);
        }
        // A tensor that the index leaves out is taken too, as transformers would take it.
        let held = shards.into_values().flat_map(Tensors::values);
        tensors.extend(held.filter(|tensor| is_wanted(&tensor.name) && !self.has(&tensor.name)));
        Ok(tensors)
    }
}
