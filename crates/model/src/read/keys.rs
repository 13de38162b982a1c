//! The keys of a config.json or a GGUF header, with errors that name them.

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use std::fmt::Display;

use crate::api::{Checkpoint, Error, Result};

/// Above any model's size, and low enough that products of two fit.
const LARGEST_SIZE: usize = 1 << 24;

/// The keys that start with a prefix, or else those of an object that one key holds.
pub(super) struct Keys<'a> {
    checkpoint: &'a Checkpoint,
    prefix: String,
    object: Option<Map<String, Value>>,
}

impl<'a> Keys<'a> {
    pub fn new(checkpoint: &'a Checkpoint, prefix: impl Display) -> Self {
        Self { checkpoint, prefix: prefix.to_string(), object: None }
    }

    pub fn within(&self, key: &str, object: Map<String, Value>) -> Self {
        Self { checkpoint: self.checkpoint, prefix: format!("{}{key}.", self.prefix), object: Some(object) }
    }

    /// Those that are there, null or not.
    pub fn names(&self) -> Vec<&str> {
        match &self.object {
            Some(object) => object.keys().map(String::as_str).collect(),
            None => self.checkpoint.keys().filter_map(|key| key.strip_prefix(&self.prefix)).collect(),
        }
    }

    fn value(&self, key: &str) -> Result<Option<Value>> {
        match &self.object {
            Some(object) => Ok(object.get(key).filter(|value| !value.is_null()).cloned()),
            None => self.checkpoint.get(&format!("{}{key}", self.prefix)),
        }
    }

    /// Says what `key` is, and then `problem`.
    pub fn refuse(&self, key: &str, problem: impl Display) -> Error {
        let value = self
            .value(key)
            .ok()
            .flatten()
            .map_or("missing".into(), |value| format!("{:.80}", value.to_string()));
        Error::file(
            self.checkpoint.path(),
            format!("`{}{}` is {value}; {problem}", self.prefix, key.escape_debug()),
        )
    }

    /// `None` if the key is absent or null.
    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        self.value(key)?
            .map(|value| serde_json::from_value(value).map_err(|error| self.refuse(key, error)))
            .transpose()
    }

    pub fn optional_size(&self, key: &str) -> Result<Option<usize>> {
        match self.get(key)? {
            size @ (None | Some(1..=LARGEST_SIZE)) => Ok(size),
            _ => Err(self.refuse(key, format!("expected a whole number from 1 to {LARGEST_SIZE}"))),
        }
    }

    pub fn size(&self, key: &str) -> Result<usize> {
        self.optional_size(key)?.ok_or_else(|| self.refuse(key, "the model needs it"))
    }

    /// A number above zero, within the range of f32.
    pub fn positive(&self, key: &str) -> Result<Option<f64>> {
        match self.get::<f64>(key)? {
            Some(number) if !(number > 0.0 && (number as f32).is_normal()) => {
                Err(self.refuse(key, "expected a number above zero"))
            }
            number => Ok(number),
        }
    }

    pub fn required_positive(&self, key: &str) -> Result<f64> {
        self.positive(key)?.ok_or_else(|| self.refuse(key, "the model needs it"))
    }

    /// Fails if `key` is given as anything but one of the values that change nothing.
    pub fn allow_only(&self, key: &str, neutral: &[Value]) -> Result<()> {
        let is_equal =
            |one: &Value, other: &Value| one == other || (one.is_number() && one.as_f64() == other.as_f64());
        match self.value(key)? {
            Some(value) if !neutral.iter().any(|known| is_equal(known, &value)) => {
                Err(self.refuse(key, "that is not implemented for this family"))
            }
            _ => Ok(()),
        }
    }

    /// Fails if any key that `is_judged` is given, and is not among `known`.
    pub fn refuse_unknown(&self, known: &[&str], is_judged: impl Fn(&str) -> bool) -> Result<()> {
        let mut unknown = self.names().into_iter().filter(|key| is_judged(key) && !known.contains(key));
        unknown.try_for_each(|key| self.allow_only(key, &[]))
    }

    /// H, G and d, from the first two and the key of the last. `usual` is d without that key.
    pub fn heads(
        &self,
        [heads, key_heads]: [(&str, usize); 2],
        (key, usual): (&str, usize),
    ) -> Result<[usize; 3]> {
        if !heads.1.is_multiple_of(key_heads.1) {
            return Err(self.refuse(key_heads.0, format!("it must divide the {} of `{}`", heads.1, heads.0)));
        }
        match self.optional_size(key)?.unwrap_or(usual) {
            size @ 8..=256 if size.is_multiple_of(8) => Ok([heads.1, key_heads.1, size]),
            size => {
                Err(self
                    .refuse(key, format!("a head must have a multiple of 8 elements up to 256, not {size}")))
            }
        }
    }
}
