//! A call that is validated once and encoded many times.

use std::any::Any;
use std::sync::Arc;

use crate::Call;

/// One call of an operator on fixed tensors, validated and bound by the operator's `prepare`.
///
/// Encoding it creates nothing, takes none of the context's locks and cannot fail. Each time it runs, it reads
/// what its tensors then hold. It keeps them and the operator's scratch memory alive, and clones share all that.
///
/// ```
/// use wgsparse::dense::{Config, Dense, Tensors};
/// use wgsparse::{Context, ContextOptions, DType, HostTensor};
///
/// let context = Context::new(&ContextOptions::with_software_fallback())?;
/// let (a, c) = (context.zeros(DType::F32, &[8, 1])?, context.zeros(DType::F32, &[8, 1])?);
/// let b = context.upload(&HostTensor::from_f32(DType::F32, &[1, 1], &[3.0])?)?;
/// let dense = Dense::new(&context, &Config::new(DType::F32, 8, 1, 1))?;
///
/// // A batch of one token, in tensors that have room for eight.
/// let (token, result) = (a.view_rows(0..1)?, c.view_rows(0..1)?);
/// let call = dense.prepare(&Tensors { a: &token, b: &b, c: &result })?;
/// for value in [1.0, 2.0] {
///     context.write_rows(&a, 0, &HostTensor::from_f32(DType::F32, &[1, 1], &[value])?)?;
///     context.submit(|encoder| {
///         call.record(encoder);
///         Ok(())
///     })?;
///     assert_eq!(context.download(&result)?.to_f32(), [3.0 * value]);
/// }
/// # Ok::<(), wgsparse::Error>(())
/// ```
#[derive(Clone)]
pub struct PreparedCall {
    dispatches: Arc<[Dispatch]>,
    /// The bind groups hold the buffers; these keep them in the context's count of memory.
    _held: Arc<[Arc<dyn Any + Send + Sync>]>,
}

/// One run of a kernel, with all that it binds.
pub struct Dispatch {
    pub(crate) name: &'static str,
    pub(crate) pipeline: wgpu::ComputePipeline,
    pub(crate) bindings: wgpu::BindGroup,
    pub(crate) arrays: Option<wgpu::BindGroup>,
    pub(crate) grid: [u32; 3],
}

impl Dispatch {
    /// The kernel's name, as in the plan.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// Adds it to a pass. It changes the pass's pipeline and its bind groups 0 and 1.
    pub fn encode(&self, pass: &mut wgpu::ComputePass) {
        pass.set_pipeline(&self.pipeline);
        pass.set_bind_group(0, &self.bindings, &[]);
        if let Some(arrays) = &self.arrays {
            pass.set_bind_group(1, arrays, &[]);
        }
        pass.dispatch_workgroups(self.grid[0], self.grid[1], self.grid[2]);
    }
}

pub(crate) fn begin_pass(encoder: &mut wgpu::CommandEncoder) -> wgpu::ComputePass<'_> {
    encoder
        .begin_compute_pass(&wgpu::ComputePassDescriptor { label: Some("wgsparse"), timestamp_writes: None })
}

impl PreparedCall {
    /// Its dispatches, in order.
    pub fn dispatches(&self) -> &[Dispatch] {
        &self.dispatches
    }

    /// Records the call in a compute pass of its own.
    pub fn record(&self, encoder: &mut wgpu::CommandEncoder) {
        self.encode(&mut begin_pass(encoder));
    }

    /// Adds the call to the application's pass. It changes the pass's pipeline and its bind groups 0 and 1.
    pub fn encode(&self, pass: &mut wgpu::ComputePass) {
        self.dispatches.iter().for_each(|dispatch| dispatch.encode(pass));
    }
}

impl From<Call> for PreparedCall {
    fn from(call: Call) -> Self {
        Self { dispatches: call.dispatches.into(), _held: call.held.into() }
    }
}

impl std::fmt::Debug for PreparedCall {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let kernels: Vec<_> = self.dispatches.iter().map(|dispatch| dispatch.name).collect();
        f.debug_tuple("PreparedCall").field(&kernels).finish()
    }
}
