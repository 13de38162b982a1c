//! The outputs that would destroy or hide something.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use wgsparse_gpu::{Error, Result};

use super::target::{Identity, directory_of, is_stream, resolve};
use crate::checkpoint::reserved_names;

/// The files that no further output may be.
#[derive(Default)]
pub struct Taken<'a> {
    inputs: HashMap<Identity, &'a Path>,
    outputs: HashMap<Identity, &'a Path>,
    /// By directory, in lower case as some file systems compare them.
    of_models: HashMap<PathBuf, HashSet<String>>,
}

impl<'a> Taken<'a> {
    pub fn by(inputs: impl Iterator<Item = &'a Path>) -> Self {
        // Writing to a terminal or a pipe replaces nothing. An absent shard must not be made up.
        let files = inputs.filter(|input| input.is_file() || !input.exists());
        Self {
            inputs: files.filter_map(|input| Some((Identity::of(input)?, input))).collect(),
            ..Self::default()
        }
    }

    pub fn add_output(&mut self, output: &'a Path) -> Result<()> {
        let refuse = |problem: String| Err(Error::file(output, format!("{problem}; write to another file")));
        let refuse_as = |role: &str, other: &Path| {
            let spelling = if other == output { String::new() } else { format!(", as {}", other.display()) };
            refuse(format!("this is {role} too{spelling}"))
        };
        if let Some(identity) = Identity::of(output) {
            if let Some(input) = self.inputs.get(&identity) {
                return refuse_as("an input", input);
            }
            // Writes to one stream follow each other.
            if let Some(other) = self.outputs.insert(identity, output)
                && !(is_stream(other) && is_stream(output))
            {
                return refuse_as("another output", other);
            }
        }
        // A link may lead into a model's directory, and in the hub's cache leads out of it.
        for path in [Some(output.to_owned()), resolve(output).ok().flatten()].into_iter().flatten() {
            if self.is_of_a_model(&path) {
                let directory = directory_of(&path).display();
                return refuse(format!("this would replace or hide a part of the model in {directory}"));
            }
        }
        Ok(())
    }

    fn is_of_a_model(&mut self, path: &Path) -> bool {
        let names = self.of_models.entry(directory_of(path).to_owned()).or_insert_with_key(|directory| {
            reserved_names(directory).iter().map(|name| name.to_lowercase()).collect()
        });
        path.file_name().is_some_and(|name| names.contains(&name.to_string_lossy().to_lowercase()))
    }
}
