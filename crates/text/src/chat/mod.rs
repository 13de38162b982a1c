//! Chat templates, rendered as transformers' `apply_chat_template` renders them.

mod environment;
mod tojson;

use minijinja::value::{Enumerator, Object};
use minijinja::{ErrorKind, Value};
use std::collections::BTreeMap;
use std::error::Error as _;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;
use wgsparse_gpu::{Error, Result};

use crate::files::fault;
use environment::Refusal;

/// Published templates have a few kilobytes, and rare ones over a hundred.
const MOST_SOURCE_BYTES: usize = 256 << 10;
/// minijinja recurses once for each link of an expression and each level of a value. Only the part in use is memory.
const STACK_BYTES: usize = 256 << 20;
/// A unit of fuel pays for one instruction or 64 bytes, so fuel bounds both time and memory.
const BASE_FUEL: u64 = 2_000_000;
const FUEL_PER_MESSAGE: u64 = 10_000;

/// One message of a chat.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    /// Who speaks: `system`, `user` or `assistant`, or another role that the template knows.
    pub role: String,
    /// What is said.
    pub content: String,
}

impl Message {
    /// A message from its two texts.
    pub fn new(role: impl Into<String>, content: impl Into<String>) -> Self {
        Self { role: role.into(), content: content.into() }
    }
}

/// Unlike minijinja's own maps, this keeps the role first.
#[derive(Debug)]
struct MessageObject(Message);

impl Object for MessageObject {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        match key.as_str()? {
            "role" => Some(Value::from(&self.0.role)),
            "content" => Some(Value::from(&self.0.content)),
            _ => None,
        }
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Str(&["role", "content"])
    }
}

pub(crate) struct Template {
    /// The file that it came from.
    path: PathBuf,
    source: String,
    /// The variables such as `bos_token`.
    tokens: BTreeMap<&'static str, String>,
}

impl Template {
    pub(crate) fn new(path: &Path, source: &str, tokens: BTreeMap<&'static str, String>) -> Result<Self> {
        let problem = match source.len() {
            _ if source.trim().is_empty() => "is empty".to_owned(),
            bytes if bytes > MOST_SOURCE_BYTES => {
                format!("has {bytes} bytes, but at most {MOST_SOURCE_BYTES} are read")
            }
            _ => return Ok(Self { path: path.to_owned(), source: environment::adapt(source), tokens }),
        };
        Err(fault(path, format!("the chat template {problem}")))
    }

    pub(crate) fn render(&self, messages: &[Message]) -> Result<String> {
        if messages.is_empty() {
            return Err(Error::invalid("a chat needs at least one message"));
        }
        let fuel =
            messages.iter().map(|message| FUEL_PER_MESSAGE + message.content.len() as u64).sum::<u64>();
        let messages = messages.iter().map(|message| Value::from_object(MessageObject(message.clone())));
        let mut context = BTreeMap::from([
            ("messages", messages.collect()),
            ("add_generation_prompt", Value::from(true)),
            ("tools", Value::from(())),
            ("documents", Value::from(())),
        ]);
        context.extend(self.tokens.iter().map(|(&name, token)| (name, Value::from(token))));
        let render = || {
            environment::new(BASE_FUEL + fuel)
                .render_str(&self.source, context)
                .map_err(|error| self.explain(&error))
        };
        thread::scope(|scope| {
            let worker = thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, render);
            let worker = worker
                .map_err(|error| fault(&self.path, format!("cannot start the chat template: {error}")))?;
            worker.join().map_err(|_| fault(&self.path, "the chat template broke its interpreter"))?
        })
    }

    fn explain(&self, error: &minijinja::Error) -> Error {
        let mut cause = error;
        while let Some(inner) = cause.source().and_then(|source| source.downcast_ref()) {
            cause = inner;
        }
        let place = cause.line().map(|line| format!(" in its line {line}")).unwrap_or_default();
        let detail = cause.detail().map(|detail| format!(": {detail}")).unwrap_or_default();
        let problem = match cause.kind() {
            _ if cause.source().is_some_and(|source| source.is::<Refusal>()) => {
                format!("refuses the messages{detail}")
            }
            ErrorKind::SyntaxError => format!("has a syntax error{place}{detail}"),
            ErrorKind::OutOfFuel => format!("was stopped{place}, because it takes too much time or memory"),
            kind => format!("failed{place}: {kind}{detail}"),
        };
        fault(&self.path, format!("the chat template {problem}"))
    }
}
