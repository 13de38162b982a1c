//! A Hugging Face directory: config.json, and one safetensors file or shards with an index.

use serde::Deserialize;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path, PathBuf};

use super::families::Extras;
use super::file::{DataFile, fault};
use super::stored::{Listed, Store, Tensors};
use super::{Model, config_json, naming, safetensors};
use crate::text::printable;
use wgsparse_gpu::Result;

const CONFIG: &str = "config.json";
const SINGLE: &str = "model.safetensors";
const INDEX: &str = "model.safetensors.index.json";
/// Room for 500,000 tensors.
const MOST_INDEX_BYTES: u64 = 64 << 20;

pub(super) fn open(root: &Path) -> Result<Model> {
    // A broken link counts, so that the error names it.
    let has = |name| root.join(name).symlink_metadata().is_ok();
    if !has(CONFIG) {
        return Err(fault(
            root,
            format!("there is no {CONFIG}; give a model's directory, or a GGUF file itself"),
        ));
    }
    let (family, layers, config) = config_json::read(&root.join(CONFIG))?;
    // In transformers' order.
    let store: Box<dyn Store> = if has(SINGLE) {
        let tensors = safetensors::open(&root.join(SINGLE))?;
        Box::new(Listed { paths: vec![root.join(CONFIG), root.join(SINGLE)], tensors })
    } else if has(INDEX) {
        Box::new(Shards::open(root)?)
    } else {
        return Err(fault(root, format!("there is no {SINGLE} and no {INDEX}; only safetensors are read")));
    };
    let naming = if family.extras == Extras::Clamped { &naming::GPT_OSS } else { &naming::HUGGING_FACE };
    Ok(Model { family: family.name, layers, config, may_have_selection_bias: false, naming, store })
}

struct Shards {
    root: PathBuf,
    /// The shard of each tensor.
    homes: BTreeMap<String, String>,
}

impl Shards {
    fn open(root: &Path) -> Result<Self> {
        #[derive(Deserialize)]
        struct Index {
            weight_map: BTreeMap<String, String>,
        }
        let file = DataFile::open(&root.join(INDEX))?;
        let homes = file.json::<Index>(MOST_INDEX_BYTES)?.weight_map;
        let shards = Self { root: root.to_owned(), homes };
        if let Some(name) = shards.holding(&|_| true).into_iter().find(|name| !is_inside(name)) {
            return Err(file.fault(format!("the shard `{name}` is not a plain name inside the directory")));
        }
        Ok(shards)
    }

    fn holding(&self, is_wanted: &dyn Fn(&str) -> bool) -> BTreeSet<&str> {
        self.homes.iter().filter(|(name, _)| is_wanted(name)).map(|(_, shard)| shard.as_str()).collect()
    }
}

/// Only the name is judged: in the hub's cache, every file is a link out of the directory.
fn is_inside(name: &str) -> bool {
    let descends = Path::new(name).components().all(|part| matches!(part, Component::Normal(_)));
    descends && (1..=255).contains(&name.len()) && printable(name) == name
}

impl Store for Shards {
    fn paths(&self) -> Vec<PathBuf> {
        [CONFIG, INDEX].into_iter().chain(self.holding(&|_| true)).map(|name| self.root.join(name)).collect()
    }

    fn names(&self) -> Vec<&str> {
        self.homes.keys().map(String::as_str).collect()
    }

    fn select(&self, is_wanted: &dyn Fn(&str) -> bool) -> Result<Tensors> {
        let mut tensors = Tensors::new();
        for shard in self.holding(is_wanted) {
            let path = self.root.join(shard);
            if matches!(path.try_exists(), Ok(false)) {
                return Err(fault(
                    &path,
                    "this shard is missing, and the index puts part of the layer in it",
                ));
            }
            // A tensor that the index leaves out is taken too, as transformers would take it.
            let is_at_home = |name: &str| self.homes.get(name).is_none_or(|home| home == shard);
            let held = safetensors::open(&path)?.into_iter();
            tensors.extend(held.filter(|(name, _)| is_wanted(name) && is_at_home(name)));
        }
        match self.homes.iter().find(|(name, _)| is_wanted(name) && !tensors.contains_key(*name)) {
            Some((name, shard)) => Err(fault(
                &self.root.join(shard),
                format!("there is no `{name}`, though the index puts it here"),
            )),
            None => Ok(tensors),
        }
    }
}
