//! Tensors in host memory.

use rayon::prelude::*;
use std::borrow::Cow;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use crate::host::memory::zeroed_bytes;
use crate::host::random::Normal;
use crate::host::shape::{Shaped, byte_count, rows_and_cols};
use crate::{DType, Error, Result};

#[derive(Clone)]
enum Contents {
    Stored(Arc<Vec<u8>>),
    /// Evaluated where it is read, so 15 GB of weights take no host memory.
    Generated(Normal),
}

/// A row-major tensor on the host. Clones share their contents.
#[derive(Clone)]
pub struct HostTensor {
    dtype: DType,
    shape: Vec<usize>,
    contents: Contents,
}

impl HostTensor {
    /// Takes tightly packed little-endian elements.
    pub fn from_bytes(dtype: DType, shape: &[usize], bytes: Vec<u8>) -> Result<Self> {
        let (needed, given) = (byte_count(dtype, shape)?, bytes.len());
        if given != needed {
            return Err(Error::invalid(format!(
                "a {dtype} tensor of shape {shape:?} takes {needed} bytes, but {given} were given"
            )));
        }
        Ok(Self { dtype, shape: shape.to_vec(), contents: Contents::Stored(Arc::new(bytes)) })
    }

    /// Rounds `values` to `dtype`, to nearest even.
    pub fn from_f32(dtype: DType, shape: &[usize], values: &[f32]) -> Result<Self> {
        let wide: Vec<f64> = values.iter().map(|&value| value.into()).collect();
        Self::from_f64(dtype, shape, &wide)
    }

    /// Makes an index tensor.
    pub fn from_i32(shape: &[usize], values: &[i32]) -> Result<Self> {
        Self::from_bytes(DType::I32, shape, bytemuck::cast_slice(values).to_vec())
    }

    /// A tensor of zeros.
    pub fn zeros(dtype: DType, shape: &[usize]) -> Result<Self> {
        Self::from_bytes(dtype, shape, zeroed_bytes(byte_count(dtype, shape)?)?)
    }

    /// Normal values of mean zero. They take no host memory, and are generated on the GPU when uploaded.
    pub fn random(dtype: DType, shape: &[usize], seed: u32, deviation: f32) -> Result<Self> {
        dtype.require_float()?;
        byte_count(dtype, shape)?;
        Ok(Self { dtype, shape: shape.to_vec(), contents: Contents::Generated(Normal::new(seed, deviation)) })
    }

    /// For a tensor from [`random`](Self::random): the same values, with a mean of this many deviations.
    #[doc(hidden)]
    pub fn with_mean(self, deviations: u8) -> Self {
        let normal = self.generator().expect("only generated values have a deviation");
        Self { contents: Contents::Generated(normal.with_mean(deviations)), ..self }
    }

    /// Rounds `values` to `dtype`, to nearest even.
    pub fn from_f64(dtype: DType, shape: &[usize], values: &[f64]) -> Result<Self> {
        let mut bytes = zeroed_bytes(values.len() * dtype.size())?;
        dtype.encode(values, &mut bytes);
        Self::from_bytes(dtype, shape, bytes)
    }

    /// Builds a tensor on all cores; `fill` gets a row's number and its values, zeroed.
    #[doc(hidden)]
    pub fn from_rows(dtype: DType, shape: &[usize], fill: impl Fn(usize, &mut [f64]) + Sync) -> Result<Self> {
        let mut bytes = zeroed_bytes(byte_count(dtype, shape)?)?;
        let cols = rows_and_cols(shape).1.max(1);
        let rows = bytes.par_chunks_mut(cols * dtype.size()).enumerate();
        rows.for_each(|(row, encoded)| {
            let mut values = vec![0.0; cols];
            fill(row, &mut values);
            dtype.encode(&values, encoded);
        });
        Self::from_bytes(dtype, shape, bytes)
    }

    /// The element type.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The dimensions.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The tightly packed little-endian elements.
    pub fn bytes(&self) -> Cow<'_, [u8]> {
        match &self.contents {
            Contents::Stored(bytes) => Cow::Borrowed(bytes),
            Contents::Generated(_) => {
                let mut bytes = vec![0; self.element_count() * self.dtype.size()];
                self.dtype.encode(&self.to_f64(), &mut bytes);
                Cow::Owned(bytes)
            }
        }
    }

    /// Every element as `f32`, which is exact for the float types.
    pub fn to_f32(&self) -> Vec<f32> {
        self.to_f64().into_iter().map(|v| v as f32).collect()
    }

    /// Every element as `i32`, which is exact for an index tensor.
    pub fn to_i32(&self) -> Vec<i32> {
        self.to_f64().into_iter().map(|v| v as i32).collect()
    }

    /// Every element as `f64`, which is exact.
    pub fn to_f64(&self) -> Vec<f64> {
        let mut values = vec![0.0; self.element_count()];
        let rows = values.par_chunks_mut(self.cols().max(1)).enumerate();
        rows.for_each(|(row, values)| self.read(row, 0, values));
        values
    }

    /// The same values, rounded to `dtype`.
    pub fn convert(&self, dtype: DType) -> Result<Self> {
        if dtype == self.dtype {
            return Ok(self.clone());
        }
        self.rounded_copy(dtype)
    }

    /// The same values, in memory.
    #[doc(hidden)]
    pub fn stored(&self) -> Result<Self> {
        match self.contents {
            Contents::Stored(..) => Ok(self.clone()),
            Contents::Generated(_) => self.rounded_copy(self.dtype),
        }
    }

    fn rounded_copy(&self, dtype: DType) -> Result<Self> {
        Self::from_rows(dtype, &self.shape, |row, values| self.read(row, 0, values))
    }

    /// The same rows under other leading dimensions.
    #[doc(hidden)]
    pub fn reshaped(&self, shape: &[usize]) -> Self {
        assert_eq!(rows_and_cols(shape), rows_and_cols(&self.shape), "a reshape keeps rows and columns");
        Self { shape: shape.to_vec(), ..self.clone() }
    }

    /// The product of all dimensions.
    pub fn element_count(&self) -> usize {
        self.rows() * self.cols()
    }

    /// The product of all dimensions but the last.
    pub fn rows(&self) -> usize {
        rows_and_cols(&self.shape).0
    }

    /// The last dimension.
    pub fn cols(&self) -> usize {
        rows_and_cols(&self.shape).1
    }

    #[doc(hidden)]
    pub fn generator(&self) -> Option<Normal> {
        match self.contents {
            Contents::Generated(normal) => Some(normal),
            Contents::Stored(..) => None,
        }
    }

    /// Fills `values` from `row`, starting at `first_col`.
    #[doc(hidden)]
    pub fn read(&self, row: usize, first_col: usize, values: &mut [f64]) {
        match &self.contents {
            Contents::Stored(bytes) => {
                let start = (row * self.cols() + first_col) * self.dtype.size();
                self.dtype.decode(&bytes[start..], values);
            }
            Contents::Generated(normal) => {
                for (col, value) in (first_col..).zip(values) {
                    *value = self.dtype.round(normal.at(row as u32, col as u32).into());
                }
            }
        }
    }

    /// One row. It panics if there is no such row.
    pub fn row(&self, row: usize) -> Vec<f64> {
        let mut values = vec![0.0; self.cols()];
        self.read(row, 0, &mut values);
        values
    }

    /// One element. It panics if there is no such row.
    pub fn at(&self, row: usize, col: usize) -> f64 {
        let mut value = [0.0];
        self.read(row, col, &mut value);
        value[0]
    }

    /// The element at a row-major offset.
    #[doc(hidden)]
    pub fn at_offset(&self, offset: usize) -> f64 {
        self.at(offset / self.cols(), offset % self.cols())
    }

    /// Column `col` over `rows`.
    #[doc(hidden)]
    pub fn column(&self, rows: Range<usize>, col: usize) -> Vec<f64> {
        rows.map(|row| self.at(row, col)).collect()
    }
}

impl Shaped for HostTensor {
    fn dtype_and_shape(&self) -> (DType, &[usize]) {
        (self.dtype, &self.shape)
    }
}

impl fmt::Debug for HostTensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "HostTensor({} {:?})", self.dtype, self.shape)
    }
}
