//! A tensor on the GPU. Python cannot change one, so what is derived from its contents stays true.

use numpy::PyReadwriteArray1;
use pyo3::prelude::*;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use wgsparse::blocksparse::Layout;
use wgsparse::checkpoint::Checkpoint;
use wgsparse::csr::Pattern;
use wgsparse::model::hub;
use wgsparse_gpu::{AnyTensor, DType, HostTensor, HostWeights, Result, WeightTensor};
use wgsparse_reference::Source;

use crate::arguments::{Array, GivenArray};
use crate::boundary::{ParentOnly, work};
use crate::device::Device;
use crate::gpu::Gpu;
use crate::kept::Kept;

/// A pattern serves three operators, and a layout a few numbers of heads.
const MOST_DERIVED: usize = 4;

pub struct Resident {
    pub gpu: Arc<Gpu>,
    pub tensor: WeightTensor,
    /// No other tensor has had it.
    pub number: u64,
    /// Where quantized weights came from. They are packed on the GPU, and are not read back.
    stored: Option<HostWeights>,
    /// By their block and heads.
    pub layouts: Kept<([u64; 2], Layout)>,
    /// By their columns and the number of their `indptr`.
    pub patterns: Kept<([u64; 2], Pattern)>,
}

impl Resident {
    fn new(gpu: &Arc<Gpu>, tensor: WeightTensor, stored: Option<HostWeights>) -> Arc<Self> {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        Arc::new(Self {
            gpu: Arc::clone(gpu),
            tensor,
            number: COUNT.fetch_add(1, Ordering::Relaxed),
            stored,
            layouts: Kept::new(MOST_DERIVED, 0),
            patterns: Kept::new(MOST_DERIVED, 0),
        })
    }

    /// A tensor that is yet to be written.
    pub fn empty(gpu: &Arc<Gpu>, dtype: DType, shape: &[usize]) -> Result<Arc<Self>> {
        Ok(Self::new(gpu, gpu.allocate(dtype, shape)?.into(), None))
    }

    pub fn from_bytes(gpu: &Arc<Gpu>, dtype: DType, shape: &[usize], bytes: &[u8]) -> Result<Arc<Self>> {
        let resident = Self::empty(gpu, dtype, shape)?;
        gpu.context()?.write_bytes(resident.tensor.storage(), bytes).map(|()| resident)
    }

    pub fn from_tensor(gpu: &Arc<Gpu>, tensor: &HostTensor) -> Result<Arc<Self>> {
        Self::from_bytes(gpu, tensor.dtype(), tensor.shape(), &tensor.bytes())
    }

    /// Plain weights are rounded to `dtype`.
    pub fn from_weights(gpu: &Arc<Gpu>, weights: &HostWeights, dtype: DType) -> Result<Arc<Self>> {
        let stored = weights.format().is_quantized().then(|| weights.clone());
        Ok(Self::new(gpu, gpu.context()?.upload_weights(weights, dtype)?, stored))
    }

    /// Quantized weights decode to f32.
    pub fn dtype(&self) -> DType {
        if self.stored.is_some() { DType::F32 } else { self.tensor.storage().dtype() }
    }

    pub fn described(&self) -> Source {
        Source::Described {
            dtype: self.dtype(),
            format: self.tensor.format(),
            shape: self.tensor.shape().to_vec(),
        }
    }

    pub fn on_host(&self) -> Result<Source> {
        match &self.stored {
            Some(weights) => Ok(Source::Weights(weights.clone())),
            None => self.gpu.context()?.download(self.tensor.storage()).map(Source::Tensor),
        }
    }
}

impl Drop for Resident {
    fn drop(&mut self) {
        if self.stored.is_none() {
            self.gpu.release(&self.tensor);
        }
    }
}

#[pyclass(frozen, module = "wgsparse._native")]
pub struct Tensor(pub ParentOnly<Arc<Resident>>);

impl From<Arc<Resident>> for Tensor {
    fn from(resident: Arc<Resident>) -> Self {
        Self(resident.into())
    }
}

impl Tensor {
    fn uploaded(gpu: &Gpu, upload: impl Fn() -> Result<Arc<Resident>>) -> Result<Self> {
        let resident = gpu.with_room(upload)?;
        gpu.start_uploads().map(|()| resident.into())
    }
}

#[pymethods]
impl Tensor {
    #[staticmethod]
    fn upload(py: Python, device: &Device, array: GivenArray) -> PyResult<Self> {
        let (gpu, array) = (&*device.gpu, Array::new("array", &array)?);
        work(py, || Self::uploaded(gpu, || array.upload(gpu)))
    }

    #[staticmethod]
    fn load(py: Python, device: &Device, path: PathBuf, name: &str, dtype: Option<&str>) -> PyResult<Self> {
        work(py, || {
            let weights = Checkpoint::open(hub::locate(&path, |_, _| {})?)?.tensor(name)?;
            let dtype = dtype.map_or(Ok(weights.dtype()), str::parse)?;
            Self::uploaded(&device.gpu, || Resident::from_weights(&device.gpu, &weights, dtype))
        })
    }

    #[getter]
    fn dtype(&self) -> String {
        self.0.dtype().to_string()
    }

    #[getter]
    fn format(&self) -> String {
        self.0.tensor.format().to_string()
    }

    #[getter]
    fn shape(&self) -> &[usize] {
        self.0.tensor.shape()
    }

    /// Waits for the elements, and copies them into `bytes`.
    fn read(&self, py: Python, mut bytes: PyReadwriteArray1<u8>) -> PyResult<()> {
        let (Resident { gpu, tensor, stored, .. }, bytes) = (&**self.0, bytes.as_slice_mut()?);
        work(py, || match stored {
            Some(weights) => {
                weights.decode(DType::F32).map(|decoded| bytes.copy_from_slice(&decoded.bytes()))
            }
            None => pollster::block_on(gpu.context()?.read_bytes(tensor.storage(), bytes)),
        })
    }
}
