//! Moves tensors between the host and the GPU.

use futures_channel::oneshot;
use std::ops::Range;
use wgpu::BufferUsages;

use crate::host::memory::zeroed_bytes;
use crate::host::shape::{Shaped, with_cols};
use crate::{Call, Context, DType, Error, HostTensor, Kernel, Planner, Result, Shader, Tensor, row_segments};

/// The most staging memory that a transfer holds at a time.
const STAGING_BYTES: usize = 64 << 20;
/// The workgroup size of the fill and generate shaders.
const THREADS: usize = 256;

/// A kernel that writes every chunk of a tensor without reading anything.
#[doc(hidden)]
pub struct Filler(pub(crate) Kernel);

impl Filler {
    pub fn constant(planner: &mut Planner) -> Result<Self> {
        planner.kernel(Shader::new("fill", "tensor/fill.wgsl").dtype(DType::F32)).map(Self)
    }

    fn random(planner: &mut Planner) -> Result<Self> {
        planner.kernel(Shader::new("generate", "tensor/generate.wgsl")).map(Self)
    }

    pub fn zero(&self, call: &mut Call, tensor: &Tensor) -> Result<()> {
        self.add(call, tensor, &[("word", 0)])
    }

    fn add(&self, call: &mut Call, tensor: &Tensor, words: &[(&'static str, u32)]) -> Result<()> {
        let chunks = tensor.placement.row_bytes / 16;
        for rows in row_segments(&[tensor], usize::MAX) {
            let view = tensor.row_range(rows.clone());
            let launch = call.launch(&self.0, (rows.len() * chunks).div_ceil(THREADS)).bind("filled", &view);
            let launch =
                launch.param("first_row", rows.start).param("rows", rows.len()).param("chunks", chunks);
            words.iter().fold(launch, |launch, &(name, word)| launch.param(name, word)).add()?;
        }
        Ok(())
    }
}

impl Context {
    /// Allocates a tensor and fills it from the host.
    pub fn upload(&self, source: &HostTensor) -> Result<Tensor> {
        let tensor = self.zeros(source.dtype(), source.shape())?;
        self.write(&tensor, source)?;
        Ok(tensor)
    }

    /// Overwrites a tensor from the host, before any work that is submitted later.
    pub fn write(&self, tensor: &Tensor, source: &HostTensor) -> Result<()> {
        source.require("source", tensor.dtype(), tensor.shape())?;
        if source.element_count() == 0 {
            return Ok(());
        }
        if let Some(normal) = source.generator() {
            let words = [
                ("seed", normal.seed),
                ("unit", normal.unit.to_bits()),
                ("origin", normal.origin.cast_unsigned()),
            ];
            return self.fill_now(tensor, Filler::random, &words);
        }
        self.check_alive()?;
        let bytes = source.bytes();
        let tight = source.cols() * source.dtype().size();
        let (pitch, padded) = (tensor.row_pitch(), tensor.placement.row_bytes);
        // A wider pitch leaves gaps between the rows that are not the tensor's to write.
        let longest = if pitch == padded { STAGING_BYTES / pitch } else { 1 };
        let mut staged = 0;
        for rows in row_segments(&[tensor], longest) {
            let (buffer, offset) = tensor.locate(rows.start);
            let data = &bytes[rows.start * tight..rows.end * tight];
            self.guarded(|| {
                if tight == padded {
                    self.queue().write_buffer(buffer, offset, data);
                } else {
                    let mut spread = zeroed_bytes(rows.len() * padded)?;
                    for (to, from) in spread.chunks_mut(padded).zip(data.chunks(tight)) {
                        to[..tight].copy_from_slice(from);
                    }
                    self.queue().write_buffer(buffer, offset, &spread);
                }
                Ok(())
            })?;
            staged += rows.len() * padded;
            if staged >= STAGING_BYTES / 2 {
                self.submit(|_| Ok(()))?;
                // A browser manages its own staging memory.
                #[cfg(not(target_family = "wasm"))]
                self.wait()?;
                staged = 0;
            }
        }
        Ok(())
    }

    /// Like [`write`](Self::write), for as many rows from `first_row` as `source` has. The others stay as they are.
    pub fn write_rows(&self, tensor: &Tensor, first_row: usize, source: &HostTensor) -> Result<()> {
        source.require("source", tensor.dtype(), &with_cols(source.shape(), tensor.cols()))?;
        let rows = tensor.view_rows(first_row..first_row.saturating_add(source.rows()))?;
        self.write(&rows.reshaped(source.shape()), source)
    }

    /// Fills a tensor with NaN, or -1, so that an element nobody writes shows.
    #[doc(hidden)]
    pub fn poison(&self, tensor: &Tensor) -> Result<()> {
        self.fill_now(tensor, Filler::constant, &[("word", u32::MAX)])
    }

    fn fill_now(
        &self,
        tensor: &Tensor,
        plan: fn(&mut Planner) -> Result<Filler>,
        words: &[(&'static str, u32)],
    ) -> Result<()> {
        let mut planner = Planner::new(self, tensor.dtype());
        let filler = plan(&mut planner)?;
        planner.build()?;
        let mut call = Call::new(self);
        filler.add(&mut call, tensor, words)?;
        self.submit(|encoder| call.record(encoder))
    }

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

    async fn read_rows(&self, tensor: &Tensor, runs: &[Range<usize>]) -> Result<Vec<u8>> {
        let tight = tensor.cols() * tensor.dtype().size();
        let mut bytes = zeroed_bytes(runs.iter().map(Range::len).sum::<usize>() * tight)?;
        if bytes.is_empty() {
            return self.wait_async().await.map(|()| bytes);
        }
        check_downloadable(tensor)?;
        let pitch = tensor.row_pitch();
        let batch_rows = (STAGING_BYTES / pitch).max(1);
        let segments = |run: &Range<usize>| -> Vec<_> {
            let segments = row_segments(&[&tensor.row_range(run.clone())], batch_rows);
            segments.into_iter().map(|rows| run.start + rows.start..run.start + rows.end).collect()
        };
        let mut copies = runs.iter().flat_map(segments).collect::<Vec<_>>().into_iter().peekable();
        let mut destinations = bytes.chunks_mut(tight);
        while copies.peek().is_some() {
            let (mut batch, mut rows) = (Vec::new(), 0);
            while let Some(copy) = copies.next_if(|copy| rows + copy.len() <= batch_rows) {
                rows += copy.len();
                batch.push(copy);
            }
            let staging = self.readable_buffer(rows * pitch)?;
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
            self.read_mapped(&staging, |mapped| {
                for (from, to) in mapped.chunks(pitch).zip(&mut destinations) {
                    to.copy_from_slice(&from[..tight]);
                }
            })
            .await?;
            // A browser would keep it until it collects garbage.
            staging.destroy();
        }
        Ok(bytes)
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

    /// Waits for all submitted work, and shows `read` the buffer's bytes.
    #[doc(hidden)]
    pub async fn read_mapped<T>(&self, buffer: &wgpu::Buffer, read: impl FnOnce(&[u8]) -> T) -> Result<T> {
        let (sender, receiver) = oneshot::channel();
        self.guarded(|| {
            buffer.map_async(wgpu::MapMode::Read, .., move |mapped| drop(sender.send(mapped)));
            Ok(())
        })?;
        self.wait_async().await?;
        // Another thread's poll may be the one that runs the callback.
        receiver.await.map_err(|_| unreadable())?.map_err(|_| unreadable())?;
        self.read_and_unmap(buffer, read)
    }

    pub(super) fn read_and_unmap<T>(
        &self,
        buffer: &wgpu::Buffer,
        read: impl FnOnce(&[u8]) -> T,
    ) -> Result<T> {
        self.guarded(|| {
            let value = read(&buffer.get_mapped_range(..).map_err(|_| unreadable())?);
            buffer.unmap();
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
