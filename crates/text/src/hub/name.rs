//! Telling the name of a repository from a mistyped path.

use std::path::{Component, Path};
use wgsparse_gpu::Result;

use crate::files::fault;

pub(super) struct Name<'a> {
    /// The name as it was given.
    pub path: &'a Path,
    pub repository: String,
    /// A GGUF file in the repository.
    pub file: Option<&'a str>,
}

impl<'a> Name<'a> {
    pub fn parse(path: &'a Path) -> Result<Self> {
        let absent = "no such file or directory";
        let (owner, repository, file) = path.to_str().and_then(split).ok_or_else(|| {
            fault(
                path,
                format!("{absent}; a model on the hub is owner/repository or owner/repository/file.gguf"),
            )
        })?;
        if Path::new(owner).is_dir() {
            return Err(fault(
                path,
                format!("{absent}; the hub is not asked, because {owner} is a directory"),
            ));
        }
        Ok(Self { path, repository: format!("{owner}/{repository}"), file })
    }
}

fn split(name: &str) -> Option<(&str, &str, Option<&str>)> {
    let mut parts = name.splitn(3, '/');
    let (owner, repository, file) = (parts.next()?, parts.next()?, parts.next());
    let is_model_file = [".gguf", ".safetensors", ".json"].iter().any(|ending| repository.ends_with(ending));
    let is_valid = is_word(owner)
        && is_word(repository)
        && file.map_or(!is_model_file, |file| file.ends_with(".gguf") && is_inside(file));
    is_valid.then_some((owner, repository, file))
}

/// Whether a text is safe as one part of a path and of a URL.
pub(super) fn is_word(text: &str) -> bool {
    let is_allowed = |character: char| character.is_ascii_alphanumeric() || "._-".contains(character);
    (1..=128).contains(&text.len()) && text.chars().all(is_allowed) && !text.starts_with(['.', '-'])
}

/// Whether a file's name stays inside its repository.
pub(super) fn is_inside(file: &str) -> bool {
    let descends = Path::new(file).components().all(|part| matches!(part, Component::Normal(_)));
    descends && file.split('/').all(|part| !matches!(part, "" | ".")) && !file.chars().any(char::is_control)
}
