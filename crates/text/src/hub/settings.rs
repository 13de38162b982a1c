//! The environment variables of `huggingface_hub`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;
use wgsparse_gpu::{Error, Result};

use crate::files::read_text;

/// A mirror may be silent while it fetches a large file for itself.
const LEAST_PATIENCE: Duration = Duration::from_secs(30);

pub(super) type Variables<'a> = &'a dyn Fn(&str) -> Option<OsString>;

pub(super) struct Settings {
    pub cache: PathBuf,
    pub endpoint: String,
    pub token: Option<String>,
    pub is_offline: bool,
    /// How long the server may send nothing.
    pub patience: Duration,
}

impl Settings {
    pub fn read(variables: Variables) -> Result<Self> {
        let given = |name| variables(name).filter(|value| !value.is_empty());
        let text = |name| given(name).map(|value| value.to_string_lossy().trim().to_owned());
        let path = |name| {
            let path = PathBuf::from(given(name)?);
            Some(
                path.strip_prefix("~")
                    .ok()
                    .and_then(|rest| Some(std::env::home_dir()?.join(rest)))
                    .unwrap_or(path),
            )
        };
        let caches = path("XDG_CACHE_HOME").or_else(|| Some(std::env::home_dir()?.join(".cache")));
        let home = path("HF_HOME").or_else(|| Some(caches?.join("huggingface")));
        let in_home = |name| Some(home.as_ref()?.join(name));

        let cache = path("HF_HUB_CACHE").or_else(|| path("HUGGINGFACE_HUB_CACHE")).or_else(|| in_home("hub"));
        // `hf auth login` writes this file.
        let saved_token = || read_text(&path("HF_TOKEN_PATH").or_else(|| in_home("token"))?).ok();
        let token = text("HF_TOKEN").or_else(saved_token).map(|token| token.trim().to_owned());
        let seconds =
            text("HF_HUB_DOWNLOAD_TIMEOUT").and_then(|seconds| seconds.parse::<u32>().ok()).unwrap_or(0);
        let is_true = |value: String| matches!(value.to_lowercase().as_str(), "1" | "on" | "yes" | "true");
        Ok(Self {
            cache: cache
                .ok_or_else(|| Error::invalid("there is no home directory for the cache; set HF_HOME"))?,
            endpoint: text("HF_ENDPOINT")
                .as_deref()
                .unwrap_or("https://huggingface.co")
                .trim_end_matches('/')
                .into(),
            token: token.filter(|token| !token.is_empty()),
            is_offline: text("HF_HUB_OFFLINE").is_some_and(is_true),
            patience: Duration::from_secs(seconds.into()).max(LEAST_PATIENCE),
        })
    }
}
