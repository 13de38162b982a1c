//! The three requests to the hub, made as Python makes them so that mirrors answer them.
//!
//! `hf-hub` 1.0 would add over 200 crates. Its older releases read a file's commit and etag from a ranged GET, where
//! caching mirrors leave them out.

use serde::Deserialize;
use std::fmt;
use std::io::Read;
use std::sync::Arc;
use std::time::Duration;
use ureq::config::RedirectAuthHeaders;
use ureq::http::Response;
use ureq::tls::{RootCerts, TlsConfig};
use ureq::typestate::WithoutBody;
use ureq::{Agent, Body, RequestBuilder};

use super::cache::Revision;
use super::name::is_word;
use super::settings::Settings;

const CONNECT_PATIENCE: Duration = Duration::from_secs(10);

pub(super) enum Failure {
    Status(u16),
    Other(String),
}

impl From<ureq::Error> for Failure {
    fn from(error: ureq::Error) -> Self {
        match error {
            ureq::Error::StatusCode(status) => Self::Status(status),
            ureq::Error::Io(error) => Self::Other(error.to_string()),
            error => Self::Other(error.to_string()),
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Status(status @ (401 | 403)) => {
                write!(f, "HTTP {status}; a private or gated model needs an HF_TOKEN that has access to it")
            }
            Self::Status(status) => write!(f, "HTTP {status}"),
            Self::Other(problem) => f.write_str(problem),
        }
    }
}

/// What the hub says of a file.
pub(super) struct Remote {
    /// The SHA-256 of a large file, or Git's hash of a small one.
    pub etag: String,
    pub bytes: u64,
}

pub(super) struct Client<'a> {
    agent: Agent,
    settings: &'a Settings,
}

impl<'a> Client<'a> {
    pub fn new(settings: &'a Settings) -> Self {
        #[allow(
            deprecated,
            reason = "ring lacks post-quantum key exchange, but builds far faster than aws-lc"
        )]
        let provider = rustls::crypto::ring::default_provider();
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(Arc::new(provider));
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .user_agent(concat!("wgsparse/", env!("CARGO_PKG_VERSION")))
            .accept_encoding("identity")
            // Large files redirect to a store that must not see the token.
            .redirect_auth_headers(RedirectAuthHeaders::SameHost)
            .timeout_resolve(Some(CONNECT_PATIENCE))
            .timeout_connect(Some(CONNECT_PATIENCE))
            .timeout_per_read(Some(settings.patience));
        Self { agent: config.build().into(), settings }
    }

    /// The head of the main branch.
    pub fn revision(&self, repository: &str) -> Result<Revision, Failure> {
        #[derive(Deserialize)]
        struct Info {
            id: Option<String>,
            sha: String,
            siblings: Vec<Sibling>,
        }
        #[derive(Deserialize)]
        struct Sibling {
            rfilename: String,
        }
        let url = format!("{}/api/models/{repository}/revision/main", self.settings.endpoint);
        let body = self.authorized(self.agent.get(url)).call()?.into_body().read_to_vec()?;
        let info = serde_json::from_slice(&body).ok().filter(|info: &Info| is_word(&info.sha));
        let info = info.ok_or_else(|| Failure::Other("the answer does not describe a repository".into()))?;
        Ok(Revision {
            repository: info.id.unwrap_or_else(|| repository.to_owned()),
            commit: info.sha,
            files: info.siblings.into_iter().map(|sibling| sibling.rfilename).collect(),
        })
    }

    pub fn url(&self, revision: &Revision, file: &str) -> String {
        let escape = |byte: u8| match byte {
            _ if byte.is_ascii_alphanumeric() || b"/._-".contains(&byte) => char::from(byte).to_string(),
            _ => format!("%{byte:02X}"),
        };
        let path = format!("{}/resolve/{}/{file}", revision.repository, revision.commit);
        format!("{}/{}", self.settings.endpoint, path.bytes().map(escape).collect::<String>())
    }

    pub fn describe(&self, url: &str) -> Result<Remote, Failure> {
        let head = || self.authorized(self.agent.head(url));
        // The redirect of a large file describes it, and the store's own etag is another one.
        let first = head().config().max_redirects(0).build().call()?;
        let must_follow = first.status().is_redirection() && header(&first, "x-linked-size").is_none();
        let followed = must_follow.then(|| head().call()).transpose()?;
        let last = followed.as_ref().unwrap_or(&first);
        let either = |linked, own| header(&first, linked).or(header(last, own));
        let etag =
            either("x-linked-etag", "etag").map(|etag| etag.trim_start_matches("W/").trim_matches('"'));
        match (etag, either("x-linked-size", "content-length").map(str::parse)) {
            (Some(etag), Some(Ok(bytes))) if is_word(etag) => Ok(Remote { etag: etag.to_owned(), bytes }),
            _ => Err(Failure::Other("the server gives no valid etag and size".into())),
        }
    }

    /// The contents from `start` or, if the server ignores ranges, from zero. The number says which.
    pub fn contents(&self, url: &str, start: u64) -> Result<(u64, impl Read + use<>), Failure> {
        let mut request = self.authorized(self.agent.get(url));
        if start > 0 {
            request = request.header("range", format!("bytes={start}-"));
        }
        let response = request.call()?;
        Ok((if response.status() == 206 { start } else { 0 }, response.into_body().into_reader()))
    }

    fn authorized(&self, request: RequestBuilder<WithoutBody>) -> RequestBuilder<WithoutBody> {
        match &self.settings.token {
            Some(token) => request.header("authorization", format!("Bearer {token}")),
            None => request,
        }
    }
}

fn header<'a>(response: &'a Response<Body>, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}
