//! A plain tensor that has been read, and its conversion to the types that operators take.

use std::fmt;
use wgsparse_gpu::host::memory::{with_room, zeroed_bytes};
use wgsparse_gpu::host::shape::rows_and_cols;
use wgsparse_gpu::{DType, Error, HostTensor, Result};

use super::Element;
use crate::say;

const LONGEST_EMPTY_SIDE: usize = 1 << 22;

/// The problem of a tensor whose type has no [`Element`].
pub fn unsupported_type(name: impl fmt::Display) -> String {
    format!("its type {name} is not supported; use f32, f16, bf16, float64, an integer or bool")
}

/// `bytes` holds exactly the elements of `shape`. Conversions expect them row-major and little-endian.
pub struct Array {
    pub element: Element,
    pub shape: Vec<usize>,
    pub bytes: Vec<u8>,
}

impl Array {
    fn elements(&self) -> impl Iterator<Item = &[u8]> {
        self.bytes.chunks_exact(self.element.size())
    }

    /// Copies elements stored big-endian or with the first index fastest into the usual form.
    pub fn reorder(self, big_endian: bool, column_major: bool) -> Result<Self> {
        if !big_endian && !column_major {
            return Ok(self);
        }
        let size = self.element.size();
        let stored = &self.bytes;
        let mut bytes = zeroed_bytes(stored.len())?;
        for (index, element) in bytes.chunks_exact_mut(size).enumerate() {
            let mut source = index;
            if column_major {
                let digits = digits(index, &self.shape);
                source = digits.fold(0, |source, (digit, base)| source * base + digit);
            }
            element.copy_from_slice(&stored[source * size..][..size]);
            if big_endian {
                element.reverse();
            }
        }
        Ok(Self { bytes, ..self })
    }

    /// Rounds to `convert_to`; without it, float64 becomes f32 and other types stay as they are.
    pub fn into_float(self, name: &str, convert_to: Option<DType>) -> Result<HostTensor> {
        match self.element {
            Element::Float(dtype) => {
                let stored = HostTensor::from_bytes(dtype, &self.shape, self.bytes)?;
                stored.convert(convert_to.unwrap_or(dtype))
            }
            Element::F64 => {
                let cols = rows_and_cols(&self.shape).1;
                let elements = self.bytes.as_chunks().0;
                let dtype = convert_to.unwrap_or(DType::F32);
                HostTensor::from_rows(dtype, &self.shape, |row, values| {
                    for (value, element) in values.iter_mut().zip(&elements[row * cols..]) {
                        *value = f64::from_le_bytes(*element);
                    }
                })
            }
            Element::Untyped => Err(Error::tensor(
                name,
                "it holds untyped 2-byte values; if they are the bfloat16 of ml_dtypes, pass --dtype bf16",
            )),
            _ => Err(self.wrong_type(name, "a float type")),
        }
    }

    /// How many finite elements [`into_float`](Self::into_float) rounds to infinity.
    pub fn overflows_in(&self, convert_to: Option<DType>) -> usize {
        let dtype = convert_to.unwrap_or(DType::F32);
        let overflows = |element: &&[u8]| {
            let mut value = [0.0];
            match self.element {
                Element::Float(stored) => stored.decode(element, &mut value),
                _ => value[0] = bytemuck::pod_read_unaligned(element),
            }
            let [value] = value;
            // No type ends below f16, which spares most elements the rounding.
            value.abs() > 65504.0 && value.is_finite() && dtype.round(value).is_infinite()
        };
        match self.element {
            Element::Float(stored) if convert_to.is_none_or(|dtype| dtype == stored) => 0,
            Element::Float(_) | Element::F64 => self.elements().filter(overflows).count(),
            _ => 0,
        }
    }

    pub fn is_finite(&self) -> bool {
        is_finite(self.element, &self.bytes)
    }

    pub fn zero_non_finite(&mut self) {
        for element in self.bytes.chunks_exact_mut(self.element.size()) {
            if !is_finite(self.element, element) {
                element.fill(0);
            }
        }
    }

    /// A file's length bounds every other shape. Operators would still walk an empty one's rows or columns.
    pub fn check_extent(&self, name: &str) -> Result<()> {
        let Some((&cols, leading)) = self.shape.split_last().filter(|_| self.bytes.is_empty()) else {
            return Ok(());
        };
        let rows = leading.iter().fold(1usize, |rows, &size| rows.saturating_mul(size.max(1)));
        if rows.max(cols) > LONGEST_EMPTY_SIDE {
            let limit = format!("an empty tensor has at most {LONGEST_EMPTY_SIDE} rows or columns");
            return Err(Error::tensor(name, format!("the shape {:?} is too large; {limit}", self.shape)));
        }
        Ok(())
    }

    /// Any real type, bool included.
    pub fn to_f64(&self, name: &str) -> Result<Vec<f64>> {
        let mut values = with_room(self.elements().count())?;
        match self.element {
            Element::Float(dtype) => {
                values.resize(self.elements().count(), 0.0);
                dtype.decode(&self.bytes, &mut values);
            }
            Element::F64 => values.extend(self.elements().map(bytemuck::pod_read_unaligned::<f64>)),
            Element::Integer { signed, .. } => {
                values.extend(self.elements().map(|element| integer(element, signed) as f64))
            }
            Element::Bool => values.extend(self.bytes.iter().map(|&byte| f64::from(byte != 0))),
            Element::Untyped => return Err(self.wrong_type(name, "a real type")),
        }
        Ok(values)
    }

    pub fn to_index(&self, name: &str) -> Result<HostTensor> {
        HostTensor::from_i32(&self.shape, &self.to_i32(name)?)
    }

    pub fn to_i32(&self, name: &str) -> Result<Vec<i32>> {
        let Element::Integer { signed, .. } = self.element else {
            return Err(self.wrong_type(name, "an integer type"));
        };
        let narrow = |(index, element)| {
            let value = integer(element, signed);
            i32::try_from(value).map_err(|_| {
                let mut entry: Vec<_> = digits(index, &self.shape).map(|(at, _)| at).collect();
                entry.reverse();
                let problem = format!("entry {entry:?} is {value}, which does not fit i32");
                Error::tensor(name, problem)
            })
        };
        let mut values = with_room(self.elements().count())?;
        for value in self.elements().enumerate().map(narrow) {
            values.push(value?);
        }
        Ok(values)
    }

    /// One where an element is not zero.
    pub fn to_mask(&self, name: &str) -> Result<HostTensor> {
        if !matches!(self.element, Element::Bool | Element::Integer { .. }) {
            return Err(self.wrong_type(name, "bool or an integer type"));
        }
        let is_set = |element| i32::from(integer(element, false) != 0);
        let values: Vec<i32> = self.elements().map(is_set).collect();
        HostTensor::from_i32(&self.shape, &values)
    }

    /// Zero where an element is true or one, and −∞ where it is false or zero. Other integers may be meant to be added.
    pub fn to_additive_mask(&self, name: &str, dtype: DType) -> Result<HostTensor> {
        if let Element::Integer { signed, .. } = self.element
            && let Some(value) =
                self.elements().map(|element| integer(element, signed)).find(|value| !(0..=1).contains(value))
        {
            let problem = format!(
                "it holds {value}, but an integer mask has only 0 and 1; values to add must be floats"
            );
            return Err(Error::tensor(name, problem));
        }
        let (cols, size) = (rows_and_cols(&self.shape).1, self.element.size());
        HostTensor::from_rows(dtype, &self.shape, |row, values| {
            for (value, element) in values.iter_mut().zip(self.bytes[row * cols * size..].chunks(size)) {
                *value = if integer(element, false) == 0 { f64::NEG_INFINITY } else { 0.0 };
            }
        })
    }

    fn wrong_type(&self, name: &str, expected: &str) -> Error {
        Error::tensor(name, format!("expected {expected}, got {}", self.element))
    }
}

fn is_finite(element: Element, bytes: &[u8]) -> bool {
    match element {
        Element::Float(dtype) => dtype.count_non_finite(bytes) == 0,
        Element::F64 => bytes.as_chunks().0.iter().all(|&bytes| f64::from_le_bytes(bytes).is_finite()),
        _ => true,
    }
}

pub fn note_overflows(name: &str, count: usize, dtype: DType) {
    if count > 0 {
        say!("note: tensor `{name}`: {count} values overflow {dtype} and are infinite");
    }
}

/// The coordinates of a row-major position, last first, each with the size of its dimension.
fn digits(index: usize, shape: &[usize]) -> impl Iterator<Item = (usize, usize)> {
    shape.iter().rev().scan(index, |rest, &base| {
        let digit = *rest % base;
        *rest /= base;
        Some((digit, base))
    })
}

fn integer(element: &[u8], signed: bool) -> i128 {
    let negative = signed && element.last().is_some_and(|top| top & 0x80 != 0);
    let mut wide = [if negative { 0xff } else { 0 }; 16];
    wide[..element.len()].copy_from_slice(element);
    i128::from_le_bytes(wide)
}
