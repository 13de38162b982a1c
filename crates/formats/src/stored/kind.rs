//! The types of stored tensors.

use std::fmt;
use wgsparse_gpu::{DType, WeightFormat};

/// The type of a stored tensor.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Kind {
    Plain(Element),
    /// GGUF's blocks.
    Blocks(WeightFormat),
    /// The codes of FP8 weights.
    E4m3,
    /// Powers of two, as scales.
    E8m0,
    /// The name of a type that nothing here reads.
    Other(String),
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Plain(element) => element.fmt(f),
            Self::Blocks(format) => format.fmt(f),
            Self::E4m3 => f.write_str("F8_E4M3"),
            Self::E8m0 => f.write_str("F8_E8M0"),
            Self::Other(name) => f.write_str(name),
        }
    }
}

/// A type whose elements are read one by one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Element {
    /// f32, f16 or bf16.
    Float(DType),
    F64,
    Integer {
        signed: bool,
        size: usize,
    },
    Bool,
    /// Two bytes of no stated type: what NumPy stores for the bfloat16 of `ml_dtypes`.
    #[cfg(feature = "files")]
    Untyped,
}

impl Element {
    pub fn size(self) -> usize {
        match self {
            Element::Float(dtype) => dtype.size(),
            Element::F64 => 8,
            Element::Integer { size, .. } => size,
            Element::Bool => 1,
            #[cfg(feature = "files")]
            Element::Untyped => 2,
        }
    }
}

impl fmt::Display for Element {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Element::Float(dtype) => dtype.fmt(f),
            Element::F64 => f.write_str("float64"),
            Element::Integer { signed, size } => {
                write!(f, "{}{}", if signed { 'i' } else { 'u' }, size * 8)
            }
            Element::Bool => f.write_str("bool"),
            #[cfg(feature = "files")]
            Element::Untyped => f.write_str("untyped 2-byte values"),
        }
    }
}
