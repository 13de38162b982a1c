//! A JSON file of settings, which may be absent.

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use std::path::{Path, PathBuf};
use wgsparse_gpu::Result;

use crate::files::{fault, is_present, read_json};

pub(super) struct Keys {
    pub path: PathBuf,
    values: Map<String, Value>,
}

impl Keys {
    pub fn read(root: &Path, name: &str) -> Result<Self> {
        let path = root.join(name);
        let values = if is_present(&path) { read_json(&path)? } else { Map::new() };
        Ok(Self { path, values })
    }

    /// `None` if the key is absent or null.
    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        self.parse(key, self.values.get(key).cloned().unwrap_or_default())
    }

    pub fn parse<T: DeserializeOwned>(&self, key: &str, value: Value) -> Result<T> {
        serde_json::from_value(value).map_err(|error| fault(&self.path, format!("`{key}`: {error}")))
    }

    pub fn under(&self, key: &str) -> Result<Self> {
        Ok(Self { path: self.path.clone(), values: self.get(key)?.unwrap_or_default() })
    }
}
