//! The process's wgpu instances, and the lock under which adapters are listed and devices opened.
//!
//! NVIDIA's driver can hang or crash when Vulkan instances are created or destroyed side by side (gfx-rs/wgpu 5930
//! and 8365). So each back end has one, which is made when it is first needed and is never dropped.

use wgpu::{Adapter, Backends, Instance};

#[cfg(target_family = "wasm")]
pub(crate) use browser::adapters;
#[cfg(not(target_family = "wasm"))]
pub(crate) use native::{adapters, exclusively};

fn new_instance(backends: Backends) -> Instance {
    Instance::new(wgpu::InstanceDescriptor {
        backends,
        // Debug builds would otherwise validate and label, and run different shaders from release builds.
        flags: wgpu::InstanceFlags::empty().with_env(),
        ..wgpu::InstanceDescriptor::new_without_display_handle()
    })
}

#[cfg(not(target_family = "wasm"))]
mod native {
    use std::collections::BTreeMap;
    use std::sync::Mutex;

    use super::*;
    use crate::lock;

    /// By the bit of their back end, each with the adapters that it last listed.
    static INSTANCES: Mutex<BTreeMap<u32, (Instance, Vec<Adapter>)>> = Mutex::new(BTreeMap::new());

    pub async fn adapters(backends: Backends) -> Vec<Adapter> {
        let (mut instances, mut all) = (lock(&INSTANCES), Vec::new());
        for backend in backends & Instance::enabled_backend_features() {
            let (instance, listed) =
                instances.entry(backend.bits()).or_insert_with(|| (new_instance(backend), Vec::new()));
            // Listing OpenGL's adapter takes its one context, which a device on another thread may hold.
            if backend != Backends::GL || listed.is_empty() {
                *listed = pollster::block_on(instance.enumerate_adapters(backend));
            }
            all.extend_from_slice(listed);
        }
        all
    }

    /// Runs `open` while no other thread opens a device or lists adapters.
    pub fn exclusively<T>(open: impl FnOnce() -> T) -> T {
        let _instances = lock(&INSTANCES);
        open()
    }
}

#[cfg(target_family = "wasm")]
mod browser {
    use super::*;

    pub async fn adapters(backends: Backends) -> Vec<Adapter> {
        // Without WebGPU, wgpu would fall to a back end that is not compiled in.
        if !(backends.contains(Backends::BROWSER_WEBGPU) && wgpu::util::is_browser_webgpu_supported().await) {
            return Vec::new();
        }
        // A browser shows one adapter, which on a laptop is the slow one unless the fast one is asked for.
        let power_preference = wgpu::PowerPreference::HighPerformance;
        let options = wgpu::RequestAdapterOptions { power_preference, ..Default::default() };
        new_instance(backends).request_adapter(&options).await.into_iter().collect()
    }
}
