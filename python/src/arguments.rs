//! A call's tensors as Python gives them. Indices become i32, and no float becomes another type.

use numpy::PyReadonlyArray1;
use pyo3::prelude::*;
use std::sync::Arc;
use wgsparse::blocksparse::Layout;
use wgsparse::csr::Pattern;
use wgsparse_bench::run::{Inputs, Kind, read_layout, read_pattern};
use wgsparse_formats::files::{self, Element};
use wgsparse_gpu::host::memory::with_room;
use wgsparse_gpu::{AnyTensor, DType, Error, Result, TensorFault, WeightFormat};
use wgsparse_reference::Source;

use crate::boundary::exception;
use crate::gpu::Gpu;
use crate::kept::Kept;
use crate::tensor::{Resident, Tensor};

/// NumPy's name of the type, the shape, and the row-major bytes. A call that is only described has no bytes.
pub type GivenArray<'py> = (String, Vec<usize>, Option<PyReadonlyArray1<'py, u8>>);

#[derive(FromPyObject)]
pub enum Given<'py> {
    Device(Bound<'py, Tensor>),
    Host(GivenArray<'py>),
}

/// An array in Python's memory.
#[derive(Clone, Copy)]
pub struct Array<'a> {
    name: &'a str,
    element: Element,
    shape: &'a [usize],
    bytes: Option<&'a [u8]>,
}

impl<'a> Array<'a> {
    pub fn new(name: &'a str, (dtype, shape, bytes): &'a GivenArray) -> PyResult<Self> {
        let element = match dtype.as_str() {
            "bool" => Some(Element::Bool),
            "int8" | "uint8" | "int16" | "uint16" | "int32" | "uint32" | "int64" | "uint64" => {
                let bits = dtype.trim_start_matches(char::is_alphabetic).parse::<usize>();
                bits.ok().map(|bits| Element::Integer { signed: dtype.starts_with('i'), size: bits / 8 })
            }
            _ => dtype.parse().ok().map(Element::Float),
        };
        let problem = || {
            format!("its type is {dtype}; convert it to float32, float16 or bfloat16, or indices to integers")
        };
        let element = element.ok_or_else(|| exception(Error::tensor(name, problem())))?;
        Ok(Self { name, element, shape, bytes: bytes.as_ref().map(|bytes| bytes.as_slice()).transpose()? })
    }

    /// A copy, for the conversions that files get too.
    fn copied(&self) -> Result<files::Array> {
        let given = self.bytes.ok_or_else(|| Error::tensor(self.name, "its contents are needed"))?;
        let mut bytes = with_room(given.len())?;
        bytes.extend_from_slice(given);
        Ok(files::Array { element: self.element, shape: self.shape.to_vec(), bytes })
    }

    fn source(&self, kind: Kind, is_on_host: bool) -> Result<Source> {
        if self.shape.contains(&0) {
            Self { bytes: Some(&[]), ..*self }.copied()?.check_extent(self.name)?;
        }
        let described =
            |dtype| Ok(Source::Described { dtype, format: WeightFormat::Plain, shape: self.shape.to_vec() });
        let tensor = match (self.element, kind, self.bytes) {
            (Element::Integer { .. }, Kind::Index, None) => return described(DType::I32),
            (_, Kind::Index, _) => self.copied()?.to_index(self.name),
            (Element::Float(dtype), ..) if !is_on_host => return described(dtype),
            (Element::Bool | Element::Integer { .. }, Kind::AdditiveMask(dtype), None) => {
                return described(dtype);
            }
            (Element::Bool | Element::Integer { .. }, Kind::AdditiveMask(dtype), _) => {
                self.copied()?.to_additive_mask(self.name, dtype)
            }
            _ => self.copied()?.into_float(self.name, None),
        };
        tensor.map(Source::Tensor)
    }

    pub fn upload(&self, gpu: &Arc<Gpu>) -> Result<Arc<Resident>> {
        match self.element {
            Element::Float(dtype) => {
                Resident::from_bytes(gpu, dtype, self.shape, self.bytes.unwrap_or_default())
            }
            Element::Bool => Resident::from_tensor(gpu, &self.copied()?.to_mask(self.name)?),
            _ => Resident::from_tensor(gpu, &self.copied()?.to_index(self.name)?),
        }
    }
}

#[derive(Clone, Copy)]
enum Value<'a> {
    Device(&'a Arc<Resident>),
    Host(Array<'a>),
}

#[derive(Clone)]
pub struct Arguments<'a> {
    values: Vec<(&'a str, Value<'a>)>,
    /// Whether an operation gets every input's elements. Otherwise it gets only the indices that are on the host.
    is_on_host: bool,
}

impl<'a> Arguments<'a> {
    pub fn new(given: &'a [(String, Given)]) -> PyResult<Self> {
        let values = given.iter().map(|(name, given)| match given {
            Given::Device(tensor) => Ok((&**name, Value::Device(&tensor.get().0))),
            Given::Host(array) => Ok((&**name, Value::Host(Array::new(name, array)?))),
        });
        Ok(Self { values: values.collect::<PyResult<_>>()?, is_on_host: false })
    }

    pub fn on_host(&self) -> Self {
        Self { is_on_host: true, ..self.clone() }
    }

    pub fn names(&self) -> impl Iterator<Item = &'a str> {
        self.values.iter().map(|(name, _)| *name)
    }

    fn get(&self, name: &str) -> Result<Value<'a>> {
        let found = self.values.iter().find(|(known, _)| *known == name);
        found.map(|(_, value)| *value).ok_or_else(|| TensorFault::Missing.of(name))
    }

    pub fn shape(&self, name: &str) -> Result<&'a [usize]> {
        Ok(match self.get(name)? {
            Value::Device(resident) => resident.tensor.shape(),
            Value::Host(array) => array.shape,
        })
    }

    pub fn place(&self, name: &str, gpu: &Arc<Gpu>) -> Result<Arc<Resident>> {
        match self.get(name)? {
            Value::Device(resident) if Arc::ptr_eq(&resident.gpu, gpu) => Ok(Arc::clone(resident)),
            Value::Device(_) => Err(Error::tensor(name, "is on another device than the tensors before it")),
            Value::Host(array) => array.upload(gpu),
        }
    }

    /// The elements of indices or of a mask, wherever they are.
    fn contents(&self, name: &str) -> Result<files::Array> {
        match self.get(name)? {
            Value::Host(array) => array.copied(),
            Value::Device(resident) if resident.dtype() != DType::I32 => {
                Err(TensorFault::Type { expected: DType::I32, found: resident.dtype() }.of(name))
            }
            Value::Device(resident) => {
                let tensor = resident.gpu.context()?.download(resident.tensor.storage())?;
                let element = Element::Integer { signed: true, size: DType::I32.size() };
                Ok(files::Array {
                    element,
                    shape: tensor.shape().to_vec(),
                    bytes: tensor.bytes().into_owned(),
                })
            }
        }
    }
}

impl Inputs for Arguments<'_> {
    fn has(&self, name: &str) -> bool {
        self.names().any(|known| known == name)
    }

    fn optional(&self, name: &str, kind: Kind) -> Result<Option<Source>> {
        if !self.has(name) {
            return Ok(None);
        }
        let source = match (self.get(name)?, kind) {
            (Value::Host(array), _) => array.source(kind, self.is_on_host)?,
            (Value::Device(resident), Kind::AdditiveMask(dtype)) if resident.dtype() == DType::I32 => {
                Source::Tensor(self.contents(name)?.to_additive_mask(name, dtype)?)
            }
            (Value::Device(resident), _) if self.is_on_host => resident.on_host()?,
            (Value::Device(resident), _) => resident.described(),
        };
        Ok(Some(source))
    }

    fn layout(&self, block: usize, heads: usize) -> Result<Layout> {
        let read = || read_layout(&self.contents("layout")?.to_mask("layout")?, block, heads);
        match self.get("layout")? {
            Value::Device(layout) => remembered(&layout.layouts, [block as u64, heads as u64], read),
            Value::Host(_) => read(),
        }
    }

    fn pattern(&self, cols: usize) -> Result<Pattern> {
        let read = || read_pattern(cols, |name| self.contents(name)?.to_index(name));
        match (self.get("indptr")?, self.get("indices")?) {
            (Value::Device(indptr), Value::Device(indices)) => {
                remembered(&indices.patterns, [cols as u64, indptr.number], read)
            }
            _ => read(),
        }
    }
}

/// Plans are made from layouts and patterns on the host, so those on the GPU are read back, but only once.
fn remembered<T: Clone>(
    kept: &Kept<([u64; 2], T)>,
    key: [u64; 2],
    read: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let value = kept.take(|(known, _)| *known == key).map_or_else(read, |(_, value)| Ok(value))?;
    kept.put((key, value.clone()), 0);
    Ok(value)
}
