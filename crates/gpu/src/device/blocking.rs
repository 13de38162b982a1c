//! The blocking forms of the async calls. A browser cannot block, so it lacks them.

use pollster::block_on;

use crate::device::adapter::{choose_adapter_async, list_adapters_async};
use crate::device::instances::exclusively;
use crate::{Context, ContextOptions, HostTensor, Result, Tensor};

impl Context {
    /// Chooses an adapter and opens a device: [`Context::new_async`], blocking.
    pub fn new(options: &ContextOptions) -> Result<Self> {
        block_on(Self::new_async(options))
    }

    /// Opens a device on the application's adapter: [`Context::from_adapter_async`], blocking.
    pub fn from_adapter(adapter: &wgpu::Adapter, options: &ContextOptions) -> Result<Self> {
        block_on(Self::from_adapter_async(adapter, options))
    }

    /// Borrows the application's device: [`Context::from_device_async`], blocking.
    pub fn from_device(adapter: &wgpu::Adapter, device: &wgpu::Device, queue: &wgpu::Queue) -> Self {
        block_on(Self::from_device_async(adapter, device, queue))
    }

    /// Waits until all submitted work is done.
    pub fn wait(&self) -> Result<()> {
        block_on(self.wait_async())
    }

    /// Waits for all submitted work, and copies a tensor to the host.
    pub fn download(&self, tensor: &Tensor) -> Result<HostTensor> {
        block_on(self.download_async(tensor))
    }
}

/// Every adapter of `backends`, best first.
pub fn list_adapters(backends: wgpu::Backends) -> Vec<wgpu::Adapter> {
    block_on(list_adapters_async(backends))
}

/// The adapter at an index or with part of a name; by default the best.
pub fn choose_adapter(backends: wgpu::Backends, wanted: Option<&str>) -> Result<wgpu::Adapter> {
    block_on(choose_adapter_async(backends, wanted))
}

/// A device with no optional feature and WebGPU's default limits, as an application may open one.
pub fn open_default_device(
    adapter: &wgpu::Adapter,
) -> Result<(wgpu::Device, wgpu::Queue), wgpu::RequestDeviceError> {
    exclusively(|| block_on(adapter.request_device(&Default::default())))
}
