//! A kernel's compile-time parameters.

use serde::Serialize;
use serde_json::Value;
use std::collections::BTreeMap;

use crate::Number;

/// The fields of some structs, by their names in capitals.
#[derive(Clone, Debug, Default)]
pub(crate) struct Constants(BTreeMap<String, Value>);

impl Constants {
    pub fn of(fields: impl Serialize) -> Self {
        let Ok(Value::Object(fields)) = serde_json::to_value(fields) else {
            panic!("a kernel's constants must be a struct");
        };
        Self(fields.into_iter().map(|(name, value)| (name.to_uppercase(), value)).collect())
    }

    /// Adds those of `fields` that are not yet set.
    pub fn add(&mut self, fields: impl Serialize) {
        for (name, value) in Self::of(fields).0 {
            self.0.entry(name).or_insert(value);
        }
    }

    pub fn get(&self, name: &str) -> Option<&Value> {
        self.0.get(name).filter(|value| !value.is_null())
    }

    pub fn iter(&self) -> impl Iterator<Item = (&String, &Value)> {
        self.0.iter()
    }

    /// The booleans and numbers, as WGSL writes them.
    pub fn literals(&self) -> Vec<(&str, String)> {
        let literal = |value: &Value| match value {
            Value::Bool(flag) => Some(flag.to_string()),
            Value::Number(number) if number.is_f64() => {
                Some(Number::Float(number.as_f64()? as f32).literal())
            }
            Value::Number(number) if number.is_u64() => Some(format!("{number}u")),
            Value::Number(number) => Some(format!("{number}i")),
            _ => None,
        };
        self.0.iter().filter_map(|(name, value)| Some((&**name, literal(value)?))).collect()
    }
}
