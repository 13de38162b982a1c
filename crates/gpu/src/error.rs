//! The error type.

use std::fmt::{self, Display};
use std::path::{Path, PathBuf};

use crate::{DType, Tier, WeightFormat};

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
        /// What is wrong with it, for a program.
        fault: TensorFault,
        /// What is wrong with it, in words.
        problem: String,
    },

    /// No adapter was found, or none matches the request.
    #[error("{0}")]
    NoAdapter(String),

    /// The work is valid but passes a limit of this device or driver.
    #[error("{0}")]
    Unsupported(Explained<Obstacle>),

    /// The GPU or the host has too little memory.
    #[error("out of memory: {0}")]
    OutOfMemory(Explained<Shortage>),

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
        path: PathBuf,
        /// What is wrong with it.
        problem: String,
    },
}

/// A cause that a program can act on, and the sentence that it prints as.
#[derive(Clone, Debug)]
pub struct Explained<T> {
    /// The cause.
    pub cause: T,
    message: String,
}

impl<T> Display for Explained<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.message)
    }
}

/// What is wrong with a tensor.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TensorFault {
    /// The call needs it, and it was not given.
    Missing,
    /// It was given, and the call has no use for it.
    Unused,
    /// Its elements have another type.
    Type {
        /// What the call needs.
        expected: DType,
        /// What was given.
        found: DType,
    },
    /// Its weights have another format.
    Format {
        /// What the call needs.
        expected: WeightFormat,
        /// What was given.
        found: WeightFormat,
    },
    /// It has another shape.
    Shape {
        /// What the call needs.
        expected: Vec<usize>,
        /// What was given.
        found: Vec<usize>,
    },
    /// It has more rows than the operator was planned for.
    TooManyRows {
        /// The most that the plan allows.
        planned: usize,
        /// What was given.
        found: usize,
    },
    /// It shares memory with another tensor of the call, in a way that the GPU forbids.
    Aliased {
        /// The other tensor's name.
        with: String,
    },
    /// Anything else, such as an index out of range.
    Other,
}

impl Display for TensorFault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Missing => write!(f, "is missing"),
            Self::Unused => write!(f, "is given, but the configuration has no use for it"),
            Self::Type { expected, found } => write!(f, "expected the type {expected}, got {found}"),
            Self::Format { expected, found } => write!(f, "expected {expected} weights, got {found}"),
            Self::Shape { expected, found } => write!(f, "expected the shape {expected:?}, got {found:?}"),
            Self::TooManyRows { planned, found } => {
                write!(f, "has {found} rows, but the plan allows at most {planned}")
            }
            Self::Aliased { with } => write!(f, "shares memory with `{with}`"),
            Self::Other => write!(f, "is not valid"),
        }
    }
}

/// Why a device cannot do valid work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Obstacle {
    /// It lacks the tier that was asked for.
    Tier {
        /// The best that it has.
        best: Tier,
    },
    /// The work passes one of its limits, so a smaller piece may not.
    Limit {
        /// Which limit.
        limit: Limit,
        /// What the work needs, at least.
        needed: usize,
        /// What the device allows.
        allowed: usize,
    },
    /// Anything else.
    Other,
}

/// A limit of a device or its driver.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Limit {
    /// The storage bindings of one kernel.
    StorageBindings,
    /// The bytes of one binding.
    BindingBytes,
    /// The threads of a workgroup.
    WorkgroupThreads,
    /// The bytes of workgroup memory.
    WorkgroupBytes,
    /// The loop iterations of one thread.
    LoopIterations,
}

/// How much memory was lacking, and where.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shortage {
    /// Whose memory it is.
    pub memory: Memory,
    /// The bytes that were asked for, if the driver says so.
    pub needed: Option<u64>,
    /// The bytes that were free, if that is known.
    pub available: Option<u64>,
}

/// Where memory is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Memory {
    /// On the device.
    Gpu,
    /// On the host.
    Host,
}

impl Error {
    /// An [`Error::InvalidArgument`].
    pub fn invalid(message: impl Display) -> Self {
        Error::InvalidArgument(message.to_string())
    }

    /// An [`Error::InvalidTensor`] whose fault has no variant of its own.
    pub fn tensor(name: &str, problem: impl Display) -> Self {
        TensorFault::Other.described(name, problem)
    }

    /// An [`Error::Unsupported`] whose obstacle has no variant of its own.
    pub fn unsupported(message: impl Display) -> Self {
        Obstacle::Other.described(message)
    }

    /// An [`Error::File`].
    pub fn file(path: impl AsRef<Path>, problem: impl Display) -> Self {
        Error::File { path: path.as_ref().to_owned(), problem: problem.to_string() }
    }

    /// Adds a tensor's name to an error about its size.
    pub fn naming(mut self, name: &str) -> Self {
        if let Error::OutOfMemory(Explained { message, .. }) | Error::Unsupported(Explained { message, .. }) =
            &mut self
        {
            *message = format!("tensor `{name}`: {message}");
        }
        self
    }

    /// Adds to an error about a tensor what else bears on it.
    pub fn because(mut self, reason: impl Display) -> Self {
        if let Error::InvalidTensor { problem, .. } = &mut self {
            *problem = format!("{problem}; {reason}");
        }
        self
    }
}

impl TensorFault {
    /// The error of the tensor `name`.
    pub fn of(self, name: &str) -> Error {
        let problem = self.to_string();
        self.described(name, problem)
    }

    /// Like [`of`](Self::of), in other words.
    pub fn described(self, name: &str, problem: impl Display) -> Error {
        Error::InvalidTensor { name: name.to_owned(), fault: self, problem: problem.to_string() }
    }
}

impl Obstacle {
    /// The error that prints as `message`.
    pub fn described(self, message: impl Display) -> Error {
        Error::Unsupported(Explained { cause: self, message: message.to_string() })
    }
}

impl Limit {
    /// The error of work that needs more than is allowed.
    pub fn exceeded(self, needed: usize, allowed: usize, message: impl Display) -> Error {
        Obstacle::Limit { limit: self, needed, allowed }.described(message)
    }
}

impl Memory {
    /// The error of this memory being too small.
    pub fn exhausted(self, needed: Option<u64>, available: Option<u64>, message: impl Display) -> Error {
        let cause = Shortage { memory: self, needed, available };
        Error::OutOfMemory(Explained { cause, message: message.to_string() })
    }
}
