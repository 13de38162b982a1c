//! Small helpers that every layer uses.

use std::fmt::Display;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::{Error, Result};

/// The first of each value, in order. It is for short lists.
pub fn distinct<T: PartialEq>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut kept = Vec::new();
    for item in items {
        if !kept.contains(&item) {
            kept.push(item);
        }
    }
    kept
}

/// Locks a cache, which stays sound even if a holder panicked.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Finds the choice that prints as `name`; the error lists them all.
pub fn parse_choice<T: Display + Copy>(what: &str, name: &str, choices: &[T]) -> Result<T> {
    let names: Vec<String> = choices.iter().map(T::to_string).collect();
    match names.iter().position(|choice| choice == name) {
        Some(index) => Ok(choices[index]),
        None => Err(Error::invalid(format!("unknown {what} `{name}`; use one of {}", names.join(", ")))),
    }
}

/// Gives a fieldless enum `ALL`, `name`, `Display`, `FromStr` and serde's traits from one list of names.
#[macro_export]
macro_rules! named_choices {
    ($type:ident, $what:literal, { $($variant:ident => $name:literal),+ $(,)? }) => {
        impl $type {
            /// Every value.
            pub const ALL: &[$type] = &[$($type::$variant),+];

            /// Its name in flags, files and errors.
            pub fn name(self) -> &'static str {
                match self { $($type::$variant => $name),+ }
            }
        }

        impl std::fmt::Display for $type {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.name())
            }
        }

        impl $crate::serde::Serialize for $type {
            fn serialize<S: $crate::serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> $crate::serde::Deserialize<'de> for $type {
            fn deserialize<D: $crate::serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let name: String = $crate::serde::Deserialize::deserialize(deserializer)?;
                name.parse().map_err($crate::serde::de::Error::custom)
            }
        }

        impl std::str::FromStr for $type {
            type Err = $crate::Error;

            fn from_str(name: &str) -> $crate::Result<Self> {
                $crate::parse_choice($what, name, Self::ALL)
            }
        }
    };
}

/// `with!(base, a = 1, b)` is `T { a: 1, b, ..base }`, which other crates may not write of a non-exhaustive struct.
#[macro_export]
macro_rules! with {
    (@value $field:ident) => { $field };
    (@value $field:ident $value:expr) => { $value };
    ($base:expr, $($field:ident $(= $value:expr)?),+ $(,)?) => {{
        let mut changed = $base;
        $(changed.$field = $crate::with!(@value $field $($value)?);)+
        changed
    }};
}
