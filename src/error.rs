//! The crate's error type.

use std::fmt::Display;

/// A result whose error is this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A size or an option is outside what the operator allows.
    #[error("{0}")]
    InvalidArgument(String),
    /// A tensor has the wrong type, shape, placement or contents.
    #[error("tensor `{name}`: {problem}")]
    #[non_exhaustive]
    InvalidTensor {
        /// The tensor's name in the operator.
        name: String,
        /// What is wrong with it.
        problem: String,
    },
    /// No adapter was found, or none matches the request.
    #[error("{0}")]
    NoAdapter(String),
    /// The work is valid but passes a limit of this device or driver.
    #[error("{0}")]
    Unsupported(String),
    /// The GPU or the host has too little memory.
    #[error("out of memory: {0}")]
    OutOfMemory(String),
    /// The device is gone; its context and tensors are unusable.
    #[error("the GPU device was lost: {0}")]
    DeviceLost(String),
    /// wgpu or the shader compiler refused a request.
    #[error("GPU validation failed: {0}")]
    Validation(String),
    /// A file cannot be read or written, or does not hold what it should.
    #[error("{}: {problem}", path.display())]
    #[non_exhaustive]
    File {
        /// The file.
        path: std::path::PathBuf,
        /// What is wrong with it.
        problem: String,
    },
}

impl Error {
    pub(crate) fn invalid(message: impl Display) -> Self {
        Error::InvalidArgument(message.to_string())
    }

    pub(crate) fn tensor(name: &str, problem: impl Display) -> Self {
        Error::InvalidTensor { name: name.to_owned(), problem: problem.to_string() }
    }

    /// Adds a tensor's name to an error about its size.
    pub(crate) fn naming(self, name: &str) -> Self {
        match self {
            Error::OutOfMemory(cause) => Error::OutOfMemory(format!("tensor `{name}`: {cause}")),
            Error::Unsupported(cause) => Error::Unsupported(format!("tensor `{name}`: {cause}")),
            other => other,
        }
    }

    pub(crate) fn file(path: impl AsRef<std::path::Path>, problem: impl Display) -> Self {
        Error::File { path: path.as_ref().to_owned(), problem: problem.to_string() }
    }
}

/// Finds the choice that prints as `name`; the error lists them all.
pub(crate) fn parse_choice<T: Display + Copy>(what: &str, name: &str, choices: &[T]) -> Result<T> {
    let names: Vec<String> = choices.iter().map(T::to_string).collect();
    match names.iter().position(|choice| choice == name) {
        Some(index) => Ok(choices[index]),
        None => Err(Error::invalid(format!("unknown {what} `{name}`; use one of {}", names.join(", ")))),
    }
}

/// Gives a fieldless enum `ALL`, `Display` and `FromStr` from one list of names.
macro_rules! named_choices {
    ($type:ident, $what:literal, { $($variant:ident => $name:literal),+ $(,)? }) => {
        impl $type {
            pub(crate) const ALL: &[$type] = &[$($type::$variant),+];
        }

        impl std::fmt::Display for $type {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(match self { $($type::$variant => $name),+ })
            }
        }

        impl std::str::FromStr for $type {
            type Err = $crate::Error;

            fn from_str(name: &str) -> $crate::Result<Self> {
                $crate::error::parse_choice($what, name, Self::ALL)
            }
        }
    };
}
pub(crate) use named_choices;
