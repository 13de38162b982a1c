//! The file that `wgsparse tune` writes: winners by device, driver and shape class.

use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use crate::{Context, Error, Result, describe_driver};

const FORMAT: &str = "wgsparse-tuning";
const VERSION: u32 = 1;

#[doc(hidden)]
#[derive(Debug, Serialize, Deserialize)]
pub struct TuningFile {
    format: String,
    version: u32,
    devices: Vec<DeviceChoices>,
}

#[derive(Debug, Serialize, Deserialize)]
struct DeviceChoices {
    #[serde(flatten)]
    identity: Identity,
    choices: BTreeMap<String, String>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Identity {
    name: String,
    driver: String,
    backend: String,
}

impl Identity {
    fn of(context: &Context) -> Self {
        let info = context.adapter_info();
        Self { name: info.name.clone(), driver: describe_driver(info), backend: info.backend.to_string() }
    }
}

impl Default for TuningFile {
    fn default() -> Self {
        Self { format: FORMAT.into(), version: VERSION, devices: Vec::new() }
    }
}

impl TuningFile {
    pub fn load(path: &Path) -> Result<Self> {
        let bytes = std::fs::read(path).map_err(|error| Error::file(path, error))?;
        let damaged = |error| Error::file(path, format!("the tuning file is damaged: {error}"));
        let value: serde_json::Value =
            serde_json::from_str(&encoding_rs::UTF_8.decode(&bytes).0).map_err(damaged)?;
        if value["format"] != FORMAT {
            return Err(Error::file(path, "this is not a wgsparse tuning file"));
        }
        if value["version"] != VERSION {
            let problem =
                format!("the tuning file has version {}; this release reads {VERSION}", value["version"]);
            return Err(Error::file(path, problem));
        }
        serde_json::from_value(value).map_err(damaged)
    }

    /// The context with the choices for its device. `path` is this file's, for the error.
    pub fn apply(&self, path: &Path, context: &Context) -> Result<Context> {
        let identity = Identity::of(context);
        let Some(device) = self.devices.iter().find(|device| device.identity == identity) else {
            let problem =
                format!("it has no tuning for {} with the driver {}", identity.name, identity.driver);
            return Err(Error::file(path, problem));
        };
        let mut context = context.clone();
        context.choices = Arc::new(device.choices.clone());
        Ok(context)
    }

    /// Stores a winner for the context's device, and keeps all else.
    pub fn insert(&mut self, context: &Context, class: &str, choice: &str) {
        let identity = Identity::of(context);
        let index = self.devices.iter().position(|device| device.identity == identity).unwrap_or_else(|| {
            self.devices.push(DeviceChoices { identity, choices: BTreeMap::new() });
            self.devices.len() - 1
        });
        self.devices[index].choices.insert(class.into(), choice.into());
    }
}

impl Context {
    /// The same device, planning with the choices that `wgsparse tune` stored for it.
    ///
    /// A file that is damaged, or is for another device or driver, is an error. `self` is unchanged,
    /// and goes on with the built-in rules.
    pub fn with_tuning(&self, path: impl AsRef<Path>) -> Result<Self> {
        TuningFile::load(path.as_ref())?.apply(path.as_ref(), self)
    }

    /// The same device, with one decision forced.
    #[doc(hidden)]
    pub fn with_choice(&self, class: &str, choice: &str) -> Self {
        let mut context = self.clone();
        Arc::make_mut(&mut context.choices).insert(class.into(), choice.into());
        context
    }
}
