//! Finds and chooses adapters.

use wgpu::{Backend, DeviceType};

use crate::device::instances;
use crate::{Error, Result};

/// Every adapter of `backends`, best first: hardware before software, and OpenGL last.
pub(crate) async fn list_adapters_async(backends: wgpu::Backends) -> Vec<wgpu::Adapter> {
    let mut adapters = instances::adapters(backends).await;
    adapters.retain(|adapter| {
        let flags = adapter.get_downlevel_capabilities().flags;
        flags.contains(wgpu::DownlevelFlags::COMPUTE_SHADERS)
    });
    adapters.sort_by_cached_key(|adapter| {
        let info = adapter.get_info();
        (
            info.device_type == DeviceType::Cpu,
            info.backend == Backend::Gl,
            info.device_type != DeviceType::DiscreteGpu,
        )
    });
    adapters
}

/// The adapter at an index or with part of a name; by default the best.
pub(crate) async fn choose_adapter_async(
    backends: wgpu::Backends,
    wanted: Option<&str>,
) -> Result<wgpu::Adapter> {
    let mut adapters = list_adapters_async(backends).await;
    if adapters.is_empty() && cfg!(target_family = "wasm") {
        return Err(Error::NoAdapter("this browser offers no WebGPU adapter".into()));
    }
    if adapters.is_empty() {
        let named: Vec<String> = backends.iter_names().map(|(name, _)| name.to_lowercase()).collect();
        let absence = match (wanted, &named[..]) {
            (Some(wanted), _) => format!("no GPU adapter was found, so none matches `{wanted}`"),
            (None, [backend]) => format!("no GPU adapter was found on the {backend} back end"),
            _ => "no GPU adapter was found".to_owned(),
        };
        let advice = match backends.contains(wgpu::Backends::VULKAN) {
            true => {
                "Install your GPU's Vulkan driver, or the software driver lavapipe \
                 (Debian, Ubuntu: `apt install libvulkan1 mesa-vulkan-drivers`)"
            }
            false => "Choose another back end",
        };
        return Err(Error::NoAdapter(format!(
            "{absence}. {advice}; `wgsparse devices` says what is missing"
        )));
    }
    let names: Vec<String> = adapters.iter().map(|a| a.get_info().name).collect();
    let Some(wanted) = wanted else {
        return Ok(adapters.swap_remove(0));
    };
    // A number that is no index may still be part of a name, such as 4090.
    let by_index = wanted.parse().ok().filter(|&index| index < names.len());
    let by_name = || {
        let part = wanted.to_lowercase();
        let is_index = part.len() < 3 && part.parse::<usize>().is_ok();
        names.iter().position(|name| !is_index && name.to_lowercase().contains(&part))
    };
    match by_index.or_else(by_name) {
        Some(index) => Ok(adapters.swap_remove(index)),
        None => {
            let listed: Vec<_> = names.iter().enumerate().map(|(i, name)| format!("{i}: {name}")).collect();
            Err(Error::invalid(format!("no adapter matches `{wanted}`; there are {}", listed.join(", "))))
        }
    }
}

/// The driver's name and version.
pub fn describe_driver(info: &wgpu::AdapterInfo) -> String {
    format!("{} {}", info.driver, info.driver_info).trim().to_owned()
}
