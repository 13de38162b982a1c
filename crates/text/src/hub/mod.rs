//! Models from the Hugging Face Hub, kept in the cache that Python's `huggingface_hub` uses.

mod cache;
mod client;
mod download;
mod name;
mod selection;
mod settings;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};
use wgsparse_gpu::Result;

use crate::files::fault;
use cache::{Cache, Revision};
use client::{Client, Failure};
use download::Progress;
use name::Name;
use selection::Selection;
use settings::Settings;

/// The path of a model, which is downloaded first if need be.
///
/// A path that exists is returned as it is. `owner/repository` gives a directory with the model's configuration,
/// tokenizer and safetensors, or the repository's only GGUF file. `owner/repository/file.gguf` gives that file, with
/// its other parts beside it.
///
/// A model that this function has fetched is used again without asking the hub for a newer one. An interrupted
/// download is resumed. `progress` gets the bytes that are done and the bytes in all; the total grows once if the
/// weights are in shards, whose index must be read first.
///
/// These variables are read as Python reads them: `HF_HUB_CACHE`, `HF_HOME`, `XDG_CACHE_HOME`, `HF_ENDPOINT`,
/// `HF_TOKEN`, `HF_TOKEN_PATH`, `HF_HUB_OFFLINE` and `HF_HUB_DOWNLOAD_TIMEOUT`.
pub fn locate(model: &Path, progress: impl Fn(u64, u64) + Send + Sync + 'static) -> Result<PathBuf> {
    locate_with(model, &|name| std::env::var_os(name), &progress)
}

fn locate_with(model: &Path, variables: settings::Variables, progress: &dyn Fn(u64, u64)) -> Result<PathBuf> {
    if model.try_exists().map_err(|error| fault(model, format!("cannot read it: {error}")))? {
        return Ok(model.to_owned());
    }
    let name = Name::parse(model)?;
    let settings = Settings::read(variables)?;
    let cache = Cache::new(&settings.cache, &name.repository);
    let mut cached = None;
    if let Some((revision, is_listed)) = cache.current() {
        cached = find_complete(&name, &cache, &revision);
        // Without the hub's listing, a file that another program left out looks like one that the model lacks.
        if let Some(path) = cached.as_ref().filter(|_| is_listed || name.file.is_some()) {
            return Ok(path.clone());
        }
    }
    let absent = |reason: &str| {
        fault(model, format!("there is no such path, it is not complete in the cache, and {reason}"))
    };
    if settings.is_offline {
        return cached.ok_or_else(|| absent("HF_HUB_OFFLINE forbids a download"));
    }
    let client = Client::new(&settings);
    match client.revision(&name.repository) {
        Ok(revision) => fetch(&name, &client, &cache, &revision, Progress::new(progress)),
        Err(failure) => cached.ok_or_else(|| match failure {
            Failure::Status(401 | 403 | 404) => {
                let hub = &settings.endpoint;
                fault(model, format!("this is neither a path nor a repository at {hub} ({failure})"))
            }
            _ => absent(&format!("asking {} failed: {failure}", settings.endpoint)),
        }),
    }
}

fn find_complete(name: &Name, cache: &Cache, revision: &Revision) -> Option<PathBuf> {
    let snapshot = cache.snapshot(revision);
    let selection = Selection::new(name, revision).ok()?;
    let is_complete = selection
        .files
        .iter()
        .chain(&selection.shards(&snapshot).ok()?)
        .all(|file| snapshot.join(file).is_file());
    is_complete.then(|| selection.path(&snapshot))
}

fn fetch(
    name: &Name,
    client: &Client,
    cache: &Cache,
    revision: &Revision,
    mut progress: Progress,
) -> Result<PathBuf> {
    let snapshot = cache.snapshot(revision);
    let selection = Selection::new(name, revision).map_err(|problem| fault(name.path, problem))?;
    download::all(client, cache, revision, &selection.files, &mut progress)?;
    download::all(client, cache, revision, &selection.shards(&snapshot)?, &mut progress)?;
    // Last, so that an older revision stays in use until this one is complete.
    cache.make_current(revision)?;
    Ok(selection.path(&snapshot))
}
