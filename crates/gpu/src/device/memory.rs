//! The size of an adapter's memory, which wgpu does not tell.

use crate::device::vulkan;
use crate::host::memory;

/// Where the API has no figure, the host's memory is the bound. A browser tells neither.
pub(crate) fn size(adapter: &wgpu::Adapter) -> Option<u64> {
    let info = adapter.get_info();
    if info.backend == wgpu::Backend::BrowserWebGpu {
        return None;
    }
    let reported =
        || vulkan::query(adapter).map(|extras| extras.memory_bytes).or_else(|| by_platform(adapter));
    match info.device_type {
        // A software driver's heap size is nominal, and its allocations fail only when touched.
        wgpu::DeviceType::Cpu => memory::available_bytes().or_else(reported),
        _ => reported().or_else(memory::available_bytes),
    }
}

#[cfg(target_vendor = "apple")]
fn by_platform(adapter: &wgpu::Adapter) -> Option<u64> {
    use objc2_metal::MTLDevice;
    // SAFETY: the handle is only read, and not kept.
    let hal = unsafe { adapter.as_hal::<wgpu::hal::api::Metal>() }?;
    // iOS has the method only from version 16.
    cfg!(target_os = "macos").then(|| hal.raw_device().recommendedMaxWorkingSetSize())
}

#[cfg(windows)]
fn by_platform(adapter: &wgpu::Adapter) -> Option<u64> {
    // SAFETY: the handle is only read, and not kept.
    let description = unsafe { adapter.as_hal::<wgpu::hal::api::Dx12>()?.raw_adapter().GetDesc1() }.ok()?;
    let is_discrete = adapter.get_info().device_type == wgpu::DeviceType::DiscreteGpu;
    let shared = if is_discrete { 0 } else { description.SharedSystemMemory };
    Some(description.DedicatedVideoMemory as u64 + shared as u64)
}

#[cfg(not(any(target_vendor = "apple", windows)))]
fn by_platform(_: &wgpu::Adapter) -> Option<u64> {
    None
}
