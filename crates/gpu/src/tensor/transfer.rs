//! Fills tensors, from the host or with a kernel.

use super::staging::{STAGING_BYTES, copy_rows};
use crate::host::shape::{Shaped, with_cols};
use crate::{Call, Context, DType, Error, HostTensor, Kernel, Planner, Result, Shader, Tensor, row_segments};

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
        self.write_bytes(tensor, &source.bytes())
    }

    /// Like [`write`](Self::write), from tightly packed elements that are only borrowed.
    #[doc(hidden)]
    pub fn write_bytes(&self, tensor: &Tensor, bytes: &[u8]) -> Result<()> {
        let tight = tensor.tight_row_bytes(bytes.len())?;
        if bytes.is_empty() {
            return Ok(());
        }
        self.check_alive()?;
        let (pitch, padded) = (tensor.row_pitch(), tensor.placement.row_bytes);
        // A wider pitch leaves gaps between the rows that are not the tensor's to write.
        let longest = if pitch == padded { STAGING_BYTES / pitch } else { 1 };
        let mut staged = 0;
        for rows in row_segments(&[tensor], longest) {
            let (buffer, offset) = tensor.locate(rows.start);
            let data = &bytes[rows.start * tight..rows.end * tight];
            self.guarded(|| {
                let mut staging = wgpu::BufferSize::new((rows.len() * padded) as u64)
                    .and_then(|size| self.queue().write_buffer_with(buffer, offset, size))
                    .ok_or_else(|| Error::DeviceLost("it no longer takes data".into()))?;
                copy_rows(staging.slice(..), data, rows.len());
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
}
