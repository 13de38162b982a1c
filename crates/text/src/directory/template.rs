//! Where a directory keeps its chat template.

use serde::Deserialize;
use std::collections::BTreeMap;
use std::path::Path;
use wgsparse_gpu::Result;

use super::keys::Keys;
use crate::chat::Template;
use crate::files::{fault, is_present, read_text};

const KEY: &str = "chat_template";

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a text, or a list of objects with a `name` and a `template`")]
enum Templates {
    One(String),
    Named(Vec<Named>),
}

#[derive(Deserialize)]
struct Named {
    name: String,
    template: String,
}

pub(super) fn find(root: &Path, config: &Keys, tokens: BTreeMap<&'static str, String>) -> Result<Template> {
    let path = root.join("chat_template.jinja");
    if is_present(&path) {
        return Template::new(&path, &read_text(&path)?, tokens);
    }
    if let Some(source) = default_of(config)? {
        return Template::new(&config.path, &source, tokens);
    }
    let older = Keys::read(root, "chat_template.json")?;
    let absent =
        "the model has no chat template, which would be in chat_template.jinja or tokenizer_config.json";
    Template::new(&older.path, &default_of(&older)?.ok_or_else(|| fault(root, absent))?, tokens)
}

fn default_of(keys: &Keys) -> Result<Option<String>> {
    match keys.get(KEY)? {
        None => Ok(None),
        Some(Templates::One(source)) => Ok(Some(source)),
        Some(Templates::Named(list)) => {
            let names = list.iter().map(|named| named.name.as_str()).collect::<Vec<_>>().join(", ");
            let absent =
                || fault(&keys.path, format!("no chat template is named `default`; there are: {names}"));
            Ok(Some(list.into_iter().find(|named| named.name == "default").ok_or_else(absent)?.template))
        }
    }
}
