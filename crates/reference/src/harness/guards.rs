//! Guard regions round tensors.

use std::cell::RefCell;
use wgpu::util::DeviceExt;
use wgsparse_gpu::host::shape::rows_and_cols;
use wgsparse_gpu::{Context, DType, HostTensor, HostWeights, Result, Tensor, WeightTensor};

use super::Allocator;
use crate::Failure;

/// Rows on each side of a guarded tensor; a stray tile reaches no further.
const GUARD_ROWS: usize = 256;
/// Bytes after each row of a guarded tensor.
const GUARD_GAP: usize = 16;
/// NaN in every float type, and -1 as an index.
const GUARD_BYTE: u8 = 0xff;

/// Makes tensors whose padding and surroundings are NaN, inside the binding, where the driver's own
/// bounds checks cannot hide a stray access. A stray read spoils the result, and [`check`](Self::check) finds
/// a stray write. Outputs start as NaN too.
pub struct Guards {
    context: Context,
    /// Each buffer as rows of words, before, in and after its tensor, with the bytes of a row that may be written.
    regions: RefCell<Vec<[(Tensor, usize); 3]>>,
}

impl Allocator for Guards {
    fn input(&self, source: &HostTensor) -> Result<Tensor> {
        self.guarded(source.dtype(), source.shape(), &source.bytes())
    }

    fn output(&self, dtype: DType, shape: &[usize]) -> Result<Tensor> {
        self.guarded(dtype, shape, &[])
    }

    /// A browser cannot wait for the packed weights to come back, so there they have no guards.
    fn weights(&self, source: &HostWeights, dtype: DType) -> Result<WeightTensor> {
        let weights = self.context.upload_weights(source, dtype)?;
        #[cfg(not(target_family = "wasm"))]
        let weights = weights
            .clone()
            .with_storage(self.input(&self.context.download(wgsparse_gpu::AnyTensor::storage(&weights))?)?)?;
        Ok(weights)
    }
}

impl Guards {
    /// For tensors on `context`.
    pub fn new(context: &Context) -> Self {
        Self { context: context.clone(), regions: RefCell::default() }
    }

    fn guarded(&self, dtype: DType, shape: &[usize], data: &[u8]) -> Result<Tensor> {
        let (rows, cols) = rows_and_cols(shape);
        if rows * cols == 0 {
            return self.context.zeros(dtype, shape);
        }
        let owned = Tensor::least_row_pitch(dtype, cols);
        let pitch = owned + GUARD_GAP;
        // Very wide rows get fewer guards, to stay within a binding.
        let guard_rows = GUARD_ROWS.min((1 << 20) / pitch).max(1);
        let all_rows = rows + 2 * guard_rows;
        let mut contents = vec![GUARD_BYTE; all_rows * pitch];
        for (to, from) in contents.chunks_mut(pitch).skip(guard_rows).zip(data.chunks(cols * dtype.size())) {
            to[..from.len()].copy_from_slice(from);
        }
        let usage = wgpu::BufferUsages::STORAGE | wgpu::BufferUsages::COPY_SRC | wgpu::BufferUsages::COPY_DST;
        let descriptor = wgpu::util::BufferInitDescriptor { label: None, contents: &contents, usage };
        let buffer = self.context.guarded(|| Ok(self.context.device().create_buffer_init(&descriptor)))?;
        let wrap = |dtype, cols| self.context.wrap(&buffer, 0, pitch, dtype, &[all_rows, cols]);
        let (words, own) = (wrap(DType::I32, pitch / 4)?, guard_rows..guard_rows + rows);
        let regions = [(0..own.start, 0), (own.clone(), owned), (own.end..all_rows, 0)];
        self.regions.borrow_mut().push(regions.map(|(rows, writable)| (words.row_range(rows), writable)));
        Ok(wrap(dtype, cols)?.row_range(own).reshaped(shape))
    }

    /// Waits for all submitted work, and fails if any of it wrote outside a tensor.
    pub async fn check(&self) -> Result<(), Failure> {
        let tensors = self.regions.borrow().clone();
        for (index, regions) in tensors.iter().enumerate() {
            for (words, writable) in regions {
                let contents = self.context.download_async(words).await?;
                let guard = vec![GUARD_BYTE; words.row_pitch() - writable];
                let is_intact = |row: &[u8]| row[*writable..] == guard;
                if !contents.bytes().chunks(words.row_pitch()).all(is_intact) {
                    return Err(Failure::Wrong(format!("a write fell outside guarded tensor {index}")));
                }
            }
        }
        Ok(())
    }
}
