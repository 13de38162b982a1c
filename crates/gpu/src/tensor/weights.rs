//! Plain or quantized weights in GPU memory.

use crate::host::memory::zeroed_bytes;
use crate::host::shape::Shaped;
use crate::{Context, DType, HostTensor, HostWeights, Result, Tensor, WeightFormat};

/// An upload converts this much at a time.
const BATCH_BYTES: usize = 32 << 20;

/// Weights on the GPU. Quantized ones stay quantized, and kernels decode them as they load. Clones share memory.
#[derive(Clone)]
pub struct WeightTensor {
    format: WeightFormat,
    shape: Vec<usize>,
    /// The elements, or the words of each packed panel of rows.
    storage: Tensor,
}

/// A [`Tensor`] or a [`WeightTensor`], for the arguments that may be quantized.
pub trait AnyTensor: std::fmt::Debug + Send + Sync + sealed::Sealed {
    /// The format, which is plain for a [`Tensor`].
    fn format(&self) -> WeightFormat;
    /// The dimensions, in weights.
    fn shape(&self) -> &[usize];
    /// What a kernel binds: the elements, or the packed words of quantized weights.
    fn storage(&self) -> &Tensor;
}

/// Kernels trust that the three answers agree.
mod sealed {
    pub trait Sealed {}
    impl Sealed for super::Tensor {}
    impl Sealed for super::WeightTensor {}
}

impl AnyTensor for Tensor {
    fn format(&self) -> WeightFormat {
        WeightFormat::Plain
    }

    fn shape(&self) -> &[usize] {
        &self.shape
    }

    fn storage(&self) -> &Tensor {
        self
    }
}

impl AnyTensor for WeightTensor {
    fn format(&self) -> WeightFormat {
        self.format
    }

    fn shape(&self) -> &[usize] {
        &self.shape
    }

    fn storage(&self) -> &Tensor {
        &self.storage
    }
}

/// A pointer to either serves too, as it would where the type is not `dyn`.
macro_rules! through_pointers {
    ($($pointer:ty),+) => {$(
        impl<T: AnyTensor + ?Sized> sealed::Sealed for $pointer {}

        impl<T: AnyTensor + ?Sized> AnyTensor for $pointer {
            fn format(&self) -> WeightFormat { T::format(self) }
            fn shape(&self) -> &[usize] { T::shape(self) }
            fn storage(&self) -> &Tensor { T::storage(self) }
        }
    )+};
}
through_pointers!(&T, Box<T>, std::sync::Arc<T>);

impl From<Tensor> for WeightTensor {
    fn from(tensor: Tensor) -> Self {
        Self { format: WeightFormat::Plain, shape: tensor.shape().to_vec(), storage: tensor }
    }
}

impl WeightTensor {
    /// The format.
    pub fn format(&self) -> WeightFormat {
        self.format
    }

    /// The dimensions, in weights.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The GPU memory that they take.
    pub fn bytes(&self) -> u64 {
        self.storage.placement.bytes() as u64
    }

    /// The same weights in another tensor, which must hold the same as their storage.
    #[doc(hidden)]
    pub fn with_storage(self, storage: Tensor) -> Result<Self> {
        storage.require("storage", self.storage.dtype(), self.storage.shape())?;
        Ok(Self { storage: Tensor { weight_exponent: self.storage.weight_exponent, ..storage }, ..self })
    }
}

impl WeightFormat {
    /// The type and shape of the tensor that holds such weights on the GPU.
    #[doc(hidden)]
    pub fn storage(self, plain: DType, shape: &[usize]) -> (DType, Vec<usize>) {
        match self.packing(shape) {
            Some(packing) => (DType::I32, packing.stored_shape(shape)),
            None => (plain, shape.to_vec()),
        }
    }
}

impl Context {
    /// Puts weights on the GPU, holding only a few dozen megabytes of them on the host at a time.
    ///
    /// Plain weights are rounded to `dtype`. Quantized ones serve operators of every type.
    pub fn upload_weights(&self, source: &HostWeights, dtype: DType) -> Result<WeightTensor> {
        dtype.require_float()?;
        source.dtype().require_float()?;
        if let Some(tensor) = source.tensor().filter(|tensor| tensor.dtype() == dtype) {
            return self.upload(tensor).map(WeightTensor::from);
        }
        let (dtype, shape) = source.format().storage(dtype, source.shape());
        let (mut storage, mut largest) = (self.zeros(dtype, &shape)?, 0.0);
        let row_bytes = storage.cols() * dtype.size();
        let batch_rows = if row_bytes == 0 { usize::MAX } else { BATCH_BYTES.div_ceil(row_bytes) };
        for first in (0..storage.rows()).step_by(batch_rows) {
            let rows = first..storage.rows().min(first + batch_rows);
            let mut bytes = zeroed_bytes(rows.len() * row_bytes)?;
            match source.format().packing(source.shape()) {
                Some(packing) => {
                    let rows = rows.start * packing.panel_rows..rows.end * packing.panel_rows;
                    largest = packing.pack(source, rows, &mut bytes)?.max(largest);
                }
                None => source.encode_rows(rows.clone(), dtype, &mut bytes)?,
            }
            let view = storage.row_range(rows);
            self.write(&view, &HostTensor::from_bytes(dtype, view.shape(), bytes)?)?;
        }
        let exponent = if largest > 0.0 { largest.log2().floor() as i32 + 1 } else { 0 };
        storage.weight_exponent = source.format().is_quantized().then_some(exponent);
        Ok(WeightTensor { format: source.format(), shape: source.shape().to_vec(), storage })
    }
}

impl std::fmt::Debug for WeightTensor {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "WeightTensor({} {:?})", self.format, self.shape)
    }
}
