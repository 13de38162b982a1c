//! The keys of a config.json or a GGUF header, read with their types checked.

use serde_json::{Map, Value};
use std::fmt::Display;
use std::path::Path;
use wgsparse_gpu::{Error, Result};

use crate::stored::file::fault;

/// Above any model's size, and low enough that twice a size fits 32 bits.
const MOST: usize = 1 << 24;

pub(super) struct Settings<'a> {
    pub path: &'a Path,
    pub values: &'a Map<String, Value>,
    /// What stands before every key.
    pub prefix: String,
}

impl<'a> Settings<'a> {
    pub fn new(path: &'a Path, values: &'a Map<String, Value>) -> Self {
        Self { path, values, prefix: String::new() }
    }

    pub fn get(&self, key: &str) -> Option<&'a Value> {
        self.values.get(&format!("{}{key}", self.prefix))
    }

    /// A value that is neither absent nor null.
    pub fn given(&self, key: &str) -> Option<&'a Value> {
        self.get(key).filter(|value| !value.is_null())
    }

    /// Empty unless `key` is a text.
    pub fn text(&self, key: &str) -> &'a str {
        self.get(key).and_then(Value::as_str).unwrap_or_default()
    }

    /// Says what `key` is, and then `problem`.
    pub fn refuse(&self, key: &str, problem: impl Display) -> Error {
        let value = self.get(key).map_or("missing".to_owned(), Value::to_string);
        fault(self.path, format!("`{}{key}` is {value}; {problem}", self.prefix))
    }

    /// `default` stands for an absent key, not for a null one.
    pub fn count(&self, key: &str, default: Option<usize>) -> Result<usize> {
        self.at_least(0, key, default)
    }

    /// A count above zero.
    pub fn size(&self, key: &str, default: Option<usize>) -> Result<usize> {
        self.at_least(1, key, default)
    }

    fn at_least(&self, least: usize, key: &str, default: Option<usize>) -> Result<usize> {
        let count = self.get(key).map_or(default, |value| value.as_u64()?.try_into().ok());
        let count = count.filter(|count| (least..=MOST).contains(count));
        count.ok_or_else(|| self.refuse(key, format!("expected a whole number from {least} to {MOST}")))
    }

    pub fn number(&self, key: &str, default: f32) -> Result<f32> {
        let number = self.get(key).map_or(Some(default), |value| Some(value.as_f64()? as f32));
        number.ok_or_else(|| self.refuse(key, "expected a number"))
    }

    /// Null is false, as in Python.
    pub fn flag(&self, key: &str, default: bool) -> Result<bool> {
        match self.get(key) {
            None => Ok(default),
            Some(Value::Null) => Ok(false),
            Some(value) => value.as_bool().ok_or_else(|| self.refuse(key, "expected true or false")),
        }
    }

    /// The choice that `key` names; the error lists them all.
    pub fn choose<'c, T>(&self, key: &str, choices: &'c [T], name: impl Fn(&T) -> &str) -> Result<&'c T> {
        let given = self.get(key).and_then(Value::as_str);
        choices.iter().find(|choice| Some(name(choice)) == given).ok_or_else(|| {
            let names: Vec<_> = choices.iter().map(&name).collect();
            self.refuse(key, format!("supported: {}", names.join(", ")))
        })
    }

    /// Fails if `key` is given as anything else.
    pub fn allow_only(&self, key: &str, choices: &[&str]) -> Result<()> {
        self.given(key).map_or(Ok(()), |_| self.choose(key, choices, |choice| choice).map(drop))
    }
}
