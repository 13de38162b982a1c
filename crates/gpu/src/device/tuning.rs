//! The file that `wgsparse tune` writes: winners by device, driver and shape class.

use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use crate::{Context, Error, Result, describe_driver};

const FORMAT: &str = "wgsparse-tuning";
const VERSION: u32 = 2;

/// What version 1 called some classes and choices, and what they are called now. Each is replaced in this order.
const RENAMED_CLASSES: [[&str; 2]; 4] = [
    [" slices ", " split-K "],
    [" band ", " swizzle "],
    [" slice rows ", " split rows "],
    [" crowded ", " many tiles "],
];
const RENAMED_CHOICES: [[&str; 2]; 10] = [
    [" narrow", " direct left"],
    [" shallow", " stationary"],
    ["unstaged", "registers"],
    ["staged", "smem"],
    ["in memory", "smem scores"],
    [", in bands of ", ", swizzle "],
    [", in ", ", split-K "],
    [" slices", ""],
    ["left ahead", "prefetching left"],
    ["right ahead", "prefetching right"],
];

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
        if !(1..=VERSION).any(|version| value["version"] == version) {
            let found = &value["version"];
            return Err(Error::file(
                path,
                format!("the tuning file has version {found}; this release reads 1 to {VERSION}"),
            ));
        }
        serde_json::from_value(value).map(Self::migrated).map_err(damaged)
    }

    fn migrated(mut self) -> Self {
        let renamed = |text: &String, names: &[[&str; 2]]| {
            names.iter().fold(text.clone(), |text, [old, new]| text.replace(old, new))
        };
        for DeviceChoices { choices, .. } in self.devices.iter_mut().filter(|_| self.version == 1) {
            *choices = choices
                .iter()
                .map(|(class, choice)| (renamed(class, &RENAMED_CLASSES), renamed(choice, &RENAMED_CHOICES)))
                .collect();
        }
        Self { version: VERSION, ..self }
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
