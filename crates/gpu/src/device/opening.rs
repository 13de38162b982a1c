//! Opens a device or borrows one, and probes it.

use std::convert::identity;
use std::sync::{Arc, OnceLock};
use wgpu::Features;

use crate::device::adapter::choose_adapter_async;
use crate::device::capabilities::ARRAY_FEATURES;
use crate::device::vulkan;
use crate::{Capabilities, Context, Error, Result, Tier};

/// How [`Context::new`] chooses and opens a device.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ContextOptions {
    /// An index or part of a name, as `wgsparse devices` lists them. By default the best adapter.
    pub adapter: Option<String>,
    /// The back ends to search.
    pub backends: wgpu::Backends,
    /// The tier to use, which the adapter must have. By default its best.
    pub tier: Option<Tier>,
    /// Whether a software adapter such as lavapipe may be chosen when `adapter` names none.
    pub allow_software: bool,
    /// Features that the application needs on the device for its own work. Of wgpu's experimental ones, only
    /// cooperative matrices are allowed; for others, open the device yourself and use [`Context::from_device`].
    pub extra_features: Features,
}

impl Default for ContextOptions {
    fn default() -> Self {
        Self {
            adapter: None,
            backends: wgpu::Backends::all(),
            tier: None,
            allow_software: false,
            extra_features: Features::empty(),
        }
    }
}

impl ContextOptions {
    /// The defaults, with a software adapter allowed where there is no GPU.
    pub fn with_software_fallback() -> Self {
        Self { allow_software: true, ..Self::default() }
    }
}

impl Context {
    /// The optional features that make the operators faster, or let them be timed.
    ///
    /// The matrix tier needs `SUBGROUP`, `SHADER_F16` and `EXPERIMENTAL_COOPERATIVE_MATRIX`. On Vulkan,
    /// `PASSTHROUGH_SHADERS` makes its products faster, and so do the binding arrays, with
    /// `max_binding_array_elements_per_shader_stage`, where weights span bindings. Of the other limits,
    /// `max_compute_workgroup_storage_size` allows larger tiles, and `max_storage_buffer_binding_size`,
    /// `max_buffer_size` and `max_storage_buffers_per_shader_stage` allow fewer dispatches.
    /// On Metal, `COMPUTE_PIPELINE_SUBGROUP_SIZE` lets matrix kernels use all of their threads.
    /// bf16 matrices also need a Vulkan extension that only [`Context::new`] and
    /// [`Context::from_adapter`] enable.
    pub const USEFUL_FEATURES: Features = Features::SUBGROUP
        .union(Features::SHADER_F16)
        .union(Features::EXPERIMENTAL_COOPERATIVE_MATRIX)
        .union(Features::PASSTHROUGH_SHADERS)
        .union(ARRAY_FEATURES)
        .union(Features::COMPUTE_PIPELINE_SUBGROUP_SIZE)
        .union(Features::TIMESTAMP_QUERY);

    /// Chooses an adapter and opens a device with every useful feature and limit that it has.
    ///
    /// Matrix units are used only if a small product on them is right; [`Context::notes`] tells when it was not.
    /// Any number of threads may call this at once.
    pub async fn new_async(options: &ContextOptions) -> Result<Self> {
        let adapter = choose_adapter_async(options.backends, options.adapter.as_deref()).await?;
        let info = adapter.get_info();
        let chosen_knowingly = options.allow_software || options.adapter.is_some();
        if info.device_type == wgpu::DeviceType::Cpu && !chosen_knowingly {
            return Err(Error::NoAdapter(format!(
                "the only adapter, {}, runs on the CPU; set `allow_software` to use it",
                info.name
            )));
        }
        Self::from_adapter_async(&adapter, options).await
    }

    /// Like [`Context::new_async`], on an adapter that the application chose, for its surface perhaps.
    pub async fn from_adapter_async(adapter: &wgpu::Adapter, options: &ContextOptions) -> Result<Self> {
        Self::open_and_probe(adapter, options, identity).await
    }

    /// Tests use `before_probes` to break the device.
    #[doc(hidden)]
    pub async fn open_and_probe(
        adapter: &wgpu::Adapter,
        options: &ContextOptions,
        before_probes: fn(Self) -> Self,
    ) -> Result<Self> {
        check_extra_features(adapter, options.extra_features)?;
        let mut capabilities = Capabilities::of_adapter(adapter);
        loop {
            let mut context = Self::open(adapter, options, capabilities.clone()).await?;
            // A lower tier is the way around a driver that crashes on matrices, so it must not probe them.
            if let Some(tier) = options.tier {
                context = context.with_tier(tier)?;
            }
            let tries_matrices = context.tier() == Tier::Matrix;
            let context = before_probes(context).probed().await;
            match context.wait_async().await {
                // The portable tier would hold a browser without subgroups to WebGPU's default limits.
                Ok(()) if options.tier.is_none() && capabilities.compiles_in_browser => return Ok(context),
                Ok(()) => return context.with_tier(options.tier.unwrap_or(context.tier())),
                Err(loss) if tries_matrices => capabilities.fail_matrix_trial(loss),
                Err(loss) => return Err(loss),
            }
        }
    }

    async fn open(
        adapter: &wgpu::Adapter,
        options: &ContextOptions,
        capabilities: Capabilities,
    ) -> Result<Self> {
        let useful = adapter.features() & Self::USEFUL_FEATURES;
        let descriptor = wgpu::DeviceDescriptor {
            label: Some("wgsparse"),
            required_features: useful | options.extra_features,
            required_limits: adapter.limits(),
            // SAFETY: the only experimental feature asked for is cooperative matrices, and the shaders use only
            // shapes that the adapter reports.
            experimental_features: unsafe { wgpu::ExperimentalFeatures::enabled() },
            memory_hints: wgpu::MemoryHints::MemoryUsage,
            ..Default::default()
        };
        let opening = async {
            if capabilities.bf16 {
                return vulkan::open_with_bf16(adapter, &descriptor);
            }
            adapter.request_device(&descriptor).await.map_err(|error| error.to_string())
        };
        #[cfg(not(target_family = "wasm"))]
        let opened = crate::device::instances::exclusively(|| pollster::block_on(opening));
        #[cfg(target_family = "wasm")]
        let opened = opening.await;
        let (device, queue) = opened.map_err(|error| {
            Error::unsupported(format!("cannot open {}: {error}", adapter.get_info().name))
        })?;
        let loss = Arc::new(OnceLock::new());
        let noticed = Arc::clone(&loss);
        device.set_device_lost_callback(move |reason, message| {
            noticed.get_or_init(|| format!("{reason:?} {message}").trim().to_lowercase());
        });
        Ok(Self::assemble(device, queue, capabilities, Some(loss)))
    }

    /// Borrows the application's device, and keeps within the features and limits it was opened with.
    ///
    /// An `adapter` that is not the device's own is ignored, and every [`Plan`](crate::Plan) notes that.
    pub async fn from_device_async(
        adapter: &wgpu::Adapter,
        device: &wgpu::Device,
        queue: &wgpu::Queue,
    ) -> Self {
        let capabilities = Capabilities::of_device(adapter, device);
        Self::assemble(device.clone(), queue.clone(), capabilities, None).probed().await
    }

    async fn probed(self) -> Self {
        let context = self.with_probed_rounding().await.with_probed_lanes();
        let context = context.with_probed_layout().await.with_tried_matrices().await;
        let context = context.with_tried_subgroups().await;
        // What a failed probe has yet to report is no error of the application's.
        let _ = context.settle().await;
        context
    }
}

fn check_extra_features(adapter: &wgpu::Adapter, extra: Features) -> Result<()> {
    let experimental =
        extra & (Features::all_experimental_mask() - Features::EXPERIMENTAL_COOPERATIVE_MATRIX);
    if !experimental.is_empty() {
        return Err(Error::invalid(format!(
            "`extra_features` cannot enable the experimental features {experimental}, which are unsafe; \
             open the device yourself, and pass it to `Context::from_device`"
        )));
    }
    let missing = extra - adapter.features();
    if !missing.is_empty() {
        return Err(Error::unsupported(format!("{} lacks the features {missing}", adapter.get_info().name)));
    }
    Ok(())
}
