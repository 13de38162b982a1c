//! Copies tensors to the host.

use futures_channel::oneshot;
use std::ops::Range;
use wgpu::{BufferUsages, WriteOnly};

use super::staging::{STAGING_BYTES, copy_rows};
use crate::host::memory::zeroed_bytes;
use crate::{Context, Error, HostTensor, Result, Tensor, lock, row_segments};

impl Context {
    /// Waits for all submitted work, and copies a tensor to the host.
    pub async fn download_async(&self, tensor: &Tensor) -> Result<HostTensor> {
        let bytes = self.read_rows(tensor, std::slice::from_ref(&(0..tensor.rows()))).await?;
        HostTensor::from_bytes(tensor.dtype(), tensor.shape(), bytes)
    }

    /// Downloads only these rows, as a matrix.
    #[doc(hidden)]
    pub async fn download_rows(&self, tensor: &Tensor, rows: &[usize]) -> Result<HostTensor> {
        let runs = rows.chunk_by(|before, after| before + 1 == *after);
        let runs: Vec<_> = runs.map(|run| run[0]..run[0] + run.len()).collect();
        HostTensor::from_bytes(
            tensor.dtype(),
            &[rows.len(), tensor.cols()],
            self.read_rows(tensor, &runs).await?,
        )
    }

    /// Like [`download_async`](Self::download_async), into memory that the caller has.
    #[doc(hidden)]
    pub async fn read_bytes(&self, tensor: &Tensor, bytes: &mut [u8]) -> Result<()> {
        tensor.tight_row_bytes(bytes.len())?;
        self.read_rows_into(tensor, std::slice::from_ref(&(0..tensor.rows())), bytes).await
    }

    async fn read_rows(&self, tensor: &Tensor, runs: &[Range<usize>]) -> Result<Vec<u8>> {
        let tight = tensor.cols() * tensor.dtype().size();
        let mut bytes = zeroed_bytes(runs.iter().map(Range::len).sum::<usize>() * tight)?;
        self.read_rows_into(tensor, runs, &mut bytes).await.map(|()| bytes)
    }

    async fn read_rows_into(
        &self,
        tensor: &Tensor,
        runs: &[Range<usize>],
        mut bytes: &mut [u8],
    ) -> Result<()> {
        if bytes.is_empty() {
            return self.wait_async().await;
        }
        check_downloadable(tensor)?;
        let (tight, pitch) = (tensor.cols() * tensor.dtype().size(), tensor.row_pitch());
        let batch_rows = (STAGING_BYTES / pitch).clamp(1, bytes.len() / tight);
        let segments = |run: &Range<usize>| -> Vec<_> {
            let segments = row_segments(&[&tensor.row_range(run.clone())], batch_rows);
            segments.into_iter().map(|rows| run.start + rows.start..run.start + rows.end).collect()
        };
        let mut copies = runs.iter().flat_map(segments).collect::<Vec<_>>().into_iter().peekable();
        let staging = self.take_staging(batch_rows * pitch)?;
        while copies.peek().is_some() {
            let (mut batch, mut rows) = (Vec::new(), 0);
            while let Some(copy) = copies.next_if(|copy| rows + copy.len() <= batch_rows) {
                rows += copy.len();
                batch.push(copy);
            }
            self.submit(|encoder| {
                let mut filled = 0;
                for copy in &batch {
                    let (buffer, offset) = tensor.locate(copy.start);
                    let size = (copy.len() - 1) * pitch + tensor.placement.row_bytes;
                    encoder.copy_buffer_to_buffer(buffer, offset, &staging, filled, size as u64);
                    filled += (copy.len() * pitch) as u64;
                }
                Ok(())
            })?;
            let (destination, rest) = bytes.split_at_mut(rows * tight);
            let copy = |mapped: &[u8]| copy_rows(WriteOnly::from_mut(destination), mapped, rows);
            self.read_mapped(staging.slice(..(rows * pitch) as u64), copy).await?;
            bytes = rest;
        }
        self.keep_staging(staging);
        Ok(())
    }

    /// Allocating memory that the host can map takes longer than a copy through it, so a download's is used again.
    fn take_staging(&self, bytes: usize) -> Result<wgpu::Buffer> {
        let kept = lock(&self.shared.staging).take_if(|kept| kept.size() >= bytes as u64);
        kept.map_or_else(|| self.readable_buffer(bytes), Ok)
    }

    fn keep_staging(&self, staging: wgpu::Buffer) {
        let is_kept = staging.size() <= STAGING_BYTES as u64;
        let spare = if is_kept { lock(&self.shared.staging).replace(staging) } else { Some(staging) };
        // A browser would keep it until it collects garbage.
        spare.inspect(wgpu::Buffer::destroy);
    }

    /// A buffer to copy into and then read with [`Context::read_mapped`].
    #[doc(hidden)]
    pub fn readable_buffer(&self, bytes: usize) -> Result<wgpu::Buffer> {
        self.guarded(|| {
            Ok(self.device().create_buffer(&wgpu::BufferDescriptor {
                label: Some("wgsparse read-back"),
                size: bytes as u64,
                usage: BufferUsages::MAP_READ | BufferUsages::COPY_DST,
                mapped_at_creation: false,
            }))
        })
    }

    /// Waits for all submitted work, and shows `read` these bytes of a buffer.
    #[doc(hidden)]
    pub async fn read_mapped<T>(
        &self,
        slice: wgpu::BufferSlice<'_>,
        read: impl FnOnce(&[u8]) -> T,
    ) -> Result<T> {
        let (sender, receiver) = oneshot::channel();
        self.guarded(|| {
            slice.map_async(wgpu::MapMode::Read, move |mapped| drop(sender.send(mapped)));
            Ok(())
        })?;
        self.wait_async().await?;
        // Another thread's poll may be the one that runs the callback.
        receiver.await.map_err(|_| unreadable())?.map_err(|_| unreadable())?;
        self.read_and_unmap(slice, read)
    }

    pub(super) fn read_and_unmap<T>(
        &self,
        slice: wgpu::BufferSlice,
        read: impl FnOnce(&[u8]) -> T,
    ) -> Result<T> {
        self.guarded(|| {
            let value = read(&slice.get_mapped_range().map_err(|_| unreadable())?);
            slice.buffer().unmap();
            Ok(value)
        })
    }
}

pub(super) fn unreadable() -> Error {
    Error::DeviceLost("a result could not be read back".into())
}

pub(super) fn check_downloadable(tensor: &Tensor) -> Result<()> {
    match tensor.pieces[0].buffer.usage().contains(BufferUsages::COPY_SRC) {
        true => Ok(()),
        false => Err(Error::invalid("cannot download a tensor whose buffer lacks COPY_SRC usage")),
    }
}
