//! transformers and `gguf` wrote the fixtures: see `tests/data/checkpoints/generate.py`.

mod bad_directories;
mod bad_gguf;
mod configs;
mod fuzz;
mod layouts;
mod published;
mod whole_models;

use ::safetensors::tensor::{Dtype, SafeTensors, TensorView};
use serde_json::Value;
use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use tempfile::TempDir;
use wgsparse_gpu::{DType, Error, HostWeights, Result};
use wgsparse_ops::moe::{Config, Parameters};

use super::Checkpoint;

const SINGLE: &str = "model.safetensors";
const INDEX: &str = "model.safetensors.index.json";
const PARTS: [&str; 2] = ["deepseek2-00001-of-00002.gguf", "deepseek2-00002-of-00002.gguf"];

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/data/checkpoints").join(name)
}

fn load(path: impl AsRef<Path>) -> Result<(Config, Parameters<HostWeights>)> {
    // Borrowed, so that a draft outlives the opening of its shards.
    Checkpoint::open(path.as_ref())?.layer(1, DType::Bf16, 12)
}

/// Every weight of layer 1.
fn values(path: impl AsRef<Path>) -> Parameters<Vec<f32>> {
    let decode = |(name, weights): (_, HostWeights)| (name, weights.decode(DType::F32).unwrap().to_f32());
    load(&path).unwrap().1.into_iter().map(decode).collect()
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: Result<T>, parts: &[&str]) {
    let error = result.unwrap_err();
    assert!(matches!(error, Error::File { .. }), "{error:?}");
    let message = error.to_string();
    assert!(message.len() < 1500 && !message.contains(char::is_control), "{message:?}");
    for part in parts {
        assert!(message.contains(part), "no `{part}` in: {message}");
    }
}

/// A safetensors file's types, shapes and bytes.
type Contents = BTreeMap<String, (Dtype, Vec<usize>, Vec<u8>)>;

fn read_contents(path: &Path) -> Contents {
    let bytes = fs::read(path).unwrap();
    let own =
        |(name, view): (_, TensorView)| (name, (view.dtype(), view.shape().to_vec(), view.data().to_vec()));
    SafeTensors::deserialize(&bytes).unwrap().tensors().into_iter().map(own).collect()
}

/// A fixture's files in a temporary directory, to be changed.
///
/// It must outlive every read of values: all tests share the limit on open files, so a file may be opened anew.
struct Draft(TempDir);

impl Draft {
    /// Of a directory, a GGUF file, or both parts for the first.
    fn of(name: &str) -> Self {
        let draft = Self(tempfile::tempdir().unwrap());
        let files: Vec<_> = match fs::read_dir(fixture(name)) {
            Ok(entries) => entries.map(|entry| entry.unwrap().path()).collect(),
            Err(_) if name == PARTS[0] => PARTS.map(fixture).into(),
            Err(_) => vec![fixture(name)],
        };
        for file in files {
            fs::write(draft.0.path().join(file.file_name().unwrap()), fs::read(&file).unwrap()).unwrap();
        }
        draft
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn without(self, name: &str) -> Self {
        fs::remove_file(self.path(name)).unwrap();
        self
    }

    fn bytes(self, name: &str, change: impl FnOnce(&mut Vec<u8>)) -> Self {
        let mut bytes = fs::read(self.path(name)).unwrap();
        change(&mut bytes);
        fs::write(self.path(name), bytes).unwrap();
        self
    }

    fn json(self, name: &str, change: impl FnOnce(&mut Value)) -> Self {
        self.bytes(name, |bytes| {
            let mut value = serde_json::from_slice(bytes).unwrap();
            change(&mut value);
            *bytes = value.to_string().into();
        })
    }

    fn set(self, key: &str, value: impl Into<Value>) -> Self {
        self.json("config.json", |config| config[key] = value.into())
    }

    fn unset(self, key: &str) -> Self {
        self.json("config.json", |config| drop(config.as_object_mut().unwrap().remove(key).unwrap()))
    }

    fn tensors(self, change: impl FnOnce(&mut Contents)) -> Self {
        let mut contents = read_contents(&self.path(SINGLE));
        change(&mut contents);
        let views = contents.iter().map(|(name, (dtype, shape, bytes))| {
            (name, TensorView::new(*dtype, shape.clone(), bytes).unwrap())
        });
        self.bytes(SINGLE, |bytes| *bytes = ::safetensors::serialize(views, None).unwrap())
    }

    /// Overwrites the bytes that start `skipped` after the first `marker` ends.
    fn patch(self, name: &str, marker: &str, skipped: usize, patch: &[u8]) -> Self {
        self.bytes(name, |bytes| {
            let at = bytes.windows(marker.len()).position(|found| found == marker.as_bytes()).unwrap();
            bytes[at + marker.len() + skipped..][..patch.len()].copy_from_slice(patch);
        })
    }

    /// Gives a GGUF key or tensor another name of the same length.
    fn rename(self, name: &str, from: &str, to: &str) -> Self {
        self.bytes(name, |bytes| {
            let at = bytes.windows(from.len()).position(|found| found == from.as_bytes()).unwrap();
            bytes[at..at + from.len()].copy_from_slice(to.as_bytes());
        })
    }
}

impl AsRef<Path> for Draft {
    fn as_ref(&self) -> &Path {
        self.0.path()
    }
}
