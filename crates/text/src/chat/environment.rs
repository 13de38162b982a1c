//! The dialect of Jinja that transformers sets up.

use jiff::fmt::strtime::{BrokenDownTime, Config, PosixCustom};
use minijinja::syntax::SyntaxConfig;
use minijinja::{Environment, Error, ErrorKind, Value};
use std::fmt;

use super::tojson::tojson;

/// Marks the errors that a template raises on purpose.
#[derive(Debug)]
pub(super) struct Refusal;

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("raised by the template")
    }
}

impl std::error::Error for Refusal {}

pub(super) fn new(fuel: u64) -> Environment<'static> {
    let mut environment = Environment::new();
    let syntax = SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build();
    environment.set_syntax(syntax.expect("the delimiters are the default ones"));
    environment.set_fuel(Some(fuel));
    environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    environment.add_filter("tojson", tojson);
    environment.add_function("raise_exception", raise_exception);
    environment.add_function("strftime_now", strftime_now);
    // In Python, `None` cannot be iterated and a text is a sequence.
    environment.add_test("iterable", |value: &Value| !value.is_none() && value.try_iter().is_ok());
    environment.add_test("sequence", |value: &Value| value.is_undefined() || value.len().is_some());
    environment
}

/// Ends lines as Jinja does, and turns `generation` blocks, which only mark text for training, into plain ones.
pub(super) fn adapt(source: &str) -> String {
    let adapt_tag = |rest: &str| {
        let is_padding = |character: char| character.is_whitespace() || matches!(character, '-' | '+');
        match rest.split_once("%}").map(|(tag, _)| tag.trim_matches(is_padding)) {
            Some("generation" | "endgeneration") => rest.replacen("generation", "with", 1),
            _ => rest.to_owned(),
        }
    };
    source.replace("\r\n", "\n").replace('\r', "\n").split("{%").map(adapt_tag).collect::<Vec<_>>().join("{%")
}

fn raise_exception(message: &Value) -> Result<Value, Error> {
    Err(Error::new(ErrorKind::InvalidOperation, message.to_string()).with_source(Refusal))
}

fn strftime_now(format: &str) -> Result<String, Error> {
    BrokenDownTime::from(&jiff::ZonedDateTime::now())
        .to_string_with_config(&Config::new().custom(PosixCustom::new()), format)
        .map_err(|error| Error::new(ErrorKind::InvalidOperation, format!("strftime_now: {error}")))
}
