//! A device, and what the operators share on it.

use hashlink::LruCache;
use std::collections::{BTreeMap, HashMap};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};
use wgpu::Features;

use super::adapter::choose_adapter;
use super::bind_groups::{BindGroups, MOST_KEPT};
use super::capabilities::ARRAY_FEATURES;
use super::kernel::Program;
use super::{Capabilities, Tier, vulkan};
use crate::{Error, Result, host_memory};

/// A wait polls this long first, as CUDA's does: waking from a sleep can take 0.1 ms and more.
const SPIN_BEFORE_SLEEP: Duration = Duration::from_millis(10);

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

/// A wgpu device with the pipelines compiled for it. Clones share both.
#[derive(Clone)]
pub struct Context {
    pub(super) shared: Arc<Shared>,
    capabilities: Arc<Capabilities>,
    /// Tuned choices by shape class.
    pub(super) choices: Arc<BTreeMap<String, String>>,
}

pub(super) struct Shared {
    device: wgpu::Device,
    queue: wgpu::Queue,
    info: wgpu::AdapterInfo,
    /// Set by the device-lost callback, which on a borrowed device belongs to the application.
    loss: Option<Arc<OnceLock<String>>>,
    uniforms: Mutex<LruCache<Vec<u32>, wgpu::Buffer>>,
    /// The uniform buffers and the probes of [`Context::check_alive`] so far.
    #[cfg(test)]
    pub filled_buffers: AtomicU64,
    pub bind_groups: Arc<BindGroups>,
    pub programs: Mutex<HashMap<String, Arc<Program>>>,
    pub allocated_bytes: Arc<AtomicU64>,
}

impl Context {
    /// The optional features that make the operators faster, or let them be timed.
    ///
    /// The matrix tier needs `SUBGROUP`, `SHADER_F16` and `EXPERIMENTAL_COOPERATIVE_MATRIX`. On Vulkan,
    /// `PASSTHROUGH_SHADERS` makes its products faster, and so do the binding arrays, with
    /// `max_binding_array_elements_per_shader_stage`, where weights span bindings. Of the other limits,
    /// `max_compute_workgroup_storage_size` allows larger tiles, and `max_storage_buffer_binding_size`,
    /// `max_buffer_size` and `max_storage_buffers_per_shader_stage` allow fewer dispatches.
    /// bf16 matrices also need a Vulkan extension that only [`Context::new`] and
    /// [`Context::from_adapter`] enable.
    pub const USEFUL_FEATURES: Features = Features::SUBGROUP
        .union(Features::SHADER_F16)
        .union(Features::EXPERIMENTAL_COOPERATIVE_MATRIX)
        .union(Features::PASSTHROUGH_SHADERS)
        .union(ARRAY_FEATURES)
        .union(Features::TIMESTAMP_QUERY);

    /// Chooses an adapter and opens a device with every useful feature and limit that it has.
    pub fn new(options: &ContextOptions) -> Result<Self> {
        let adapter = choose_adapter(options.backends, options.adapter.as_deref())?;
        let info = adapter.get_info();
        let chosen_knowingly = options.allow_software || options.adapter.is_some();
        if info.device_type == wgpu::DeviceType::Cpu && !chosen_knowingly {
            return Err(Error::NoAdapter(format!(
                "the only adapter, {}, runs on the CPU; set `allow_software` to use it",
                info.name
            )));
        }
        Self::from_adapter(&adapter, options)
    }

    /// Like [`Context::new`], on an adapter that the application chose, for its surface perhaps.
    pub fn from_adapter(adapter: &wgpu::Adapter, options: &ContextOptions) -> Result<Self> {
        let name = adapter.get_info().name;
        let experimental = options.extra_features
            & (Features::all_experimental_mask() - Features::EXPERIMENTAL_COOPERATIVE_MATRIX);
        if !experimental.is_empty() {
            return Err(Error::invalid(format!(
                "`extra_features` cannot enable the experimental features {experimental}, which are unsafe; \
                 open the device yourself, and pass it to `Context::from_device`"
            )));
        }
        let missing = options.extra_features - adapter.features();
        if !missing.is_empty() {
            return Err(Error::Unsupported(format!("{name} lacks the features {missing}")));
        }
        let capabilities = Capabilities::of_adapter(adapter);
        let descriptor = wgpu::DeviceDescriptor {
            label: Some("wgsparse"),
            required_features: (adapter.features() & Self::USEFUL_FEATURES) | options.extra_features,
            required_limits: adapter.limits(),
            // SAFETY: the only experimental feature asked for is cooperative matrices, and the shaders use only
            // shapes that the adapter reports.
            experimental_features: unsafe { wgpu::ExperimentalFeatures::enabled() },
            memory_hints: wgpu::MemoryHints::MemoryUsage,
            ..Default::default()
        };
        let opened = if capabilities.bf16 {
            vulkan::open_with_bf16(adapter, &descriptor)
        } else {
            pollster::block_on(adapter.request_device(&descriptor)).map_err(|error| error.to_string())
        };
        let (device, queue) =
            opened.map_err(|error| Error::Unsupported(format!("cannot open {name}: {error}")))?;
        let loss = Arc::new(OnceLock::new());
        let noticed = Arc::clone(&loss);
        device.set_device_lost_callback(move |reason, message| {
            noticed.get_or_init(|| format!("{reason:?} {message}").trim().to_lowercase());
        });
        let context = Self::assemble(device, queue, capabilities, Some(loss));
        match options.tier {
            Some(tier) => context.with_tier(tier),
            None => Ok(context),
        }
    }

    /// Borrows the application's device, and keeps within the features and limits it was opened with.
    ///
    /// An `adapter` that is not the device's own is ignored, and every [`Plan`](crate::Plan) notes that.
    pub fn from_device(adapter: &wgpu::Adapter, device: &wgpu::Device, queue: &wgpu::Queue) -> Self {
        let (info, given) = (device.adapter_info(), adapter.get_info());
        let of_device =
            |matrices: &[_]| Capabilities::new(&info, device.features(), &device.limits(), matrices);
        let capabilities = if given == info {
            let Capabilities { memory_bytes, takes_spirv, .. } = Capabilities::of_adapter(adapter);
            Capabilities {
                memory_bytes,
                takes_spirv: takes_spirv && device.features().contains(Features::PASSTHROUGH_SHADERS),
                ..of_device(&adapter.cooperative_matrix_properties())
            }
        } else {
            let caveat = format!(
                "the adapter given to `from_device`, {} ({}), is not the device's, so matrix units are not used",
                given.name, given.backend
            );
            Capabilities { caveat: Some(caveat), ..of_device(&[]) }
        };
        Self::assemble(device.clone(), queue.clone(), capabilities, None)
    }

    fn assemble(
        device: wgpu::Device,
        queue: wgpu::Queue,
        capabilities: Capabilities,
        loss: Option<Arc<OnceLock<String>>>,
    ) -> Self {
        let shared = Shared {
            info: device.adapter_info(),
            device,
            queue,
            loss,
            uniforms: Mutex::new(LruCache::new(MOST_KEPT)),
            #[cfg(test)]
            filled_buffers: AtomicU64::new(0),
            bind_groups: Arc::default(),
            programs: Mutex::default(),
            allocated_bytes: Arc::default(),
        };
        Self { shared: Arc::new(shared), capabilities: Arc::new(capabilities), choices: Arc::default() }
            .with_probed_rounding()
            .with_probed_layout()
    }

    /// The same device, held to `tier`; an error if it lacks that tier.
    pub fn with_tier(&self, tier: Tier) -> Result<Self> {
        if tier > self.tier() {
            return Err(Error::Unsupported(format!(
                "{} lacks the {tier} tier; its best is {}",
                self.shared.info.name,
                self.tier()
            )));
        }
        Ok(self.with_capabilities(|capabilities| capabilities.restrict(tier)))
    }

    /// The same device, planned for as if its capabilities were different.
    pub(crate) fn with_capabilities(&self, change: impl FnOnce(&mut Capabilities)) -> Self {
        let mut context = self.clone();
        change(Arc::make_mut(&mut context.capabilities));
        context
    }

    /// The device.
    pub fn device(&self) -> &wgpu::Device {
        &self.shared.device
    }

    /// The device's queue.
    pub fn queue(&self) -> &wgpu::Queue {
        &self.shared.queue
    }

    /// The adapter's name, type, driver and back end.
    pub fn adapter_info(&self) -> &wgpu::AdapterInfo {
        &self.shared.info
    }

    /// The best tier that operators may use. Each one's [`Plan`](crate::Plan) names the tier it does use.
    pub fn tier(&self) -> Tier {
        self.capabilities.tier()
    }

    pub(crate) fn capabilities(&self) -> &Capabilities {
        &self.capabilities
    }

    /// Records into a new encoder and submits it, without waiting.
    pub fn submit(&self, record: impl FnOnce(&mut wgpu::CommandEncoder) -> Result<()>) -> Result<()> {
        self.check_alive()?;
        self.guarded(|| {
            let mut encoder = self.device().create_command_encoder(&Default::default());
            record(&mut encoder)?;
            self.queue().submit([encoder.finish()]);
            Ok(())
        })
    }

    /// Waits until all submitted work is done.
    pub fn wait(&self) -> Result<()> {
        let poll = || {
            // A software adapter needs the core.
            let spin = if self.capabilities.software { Duration::ZERO } else { SPIN_BEFORE_SLEEP };
            let started = Instant::now();
            while started.elapsed() < spin {
                if self.device().poll(wgpu::PollType::Poll)?.is_queue_empty() {
                    return Ok(());
                }
            }
            self.device().poll(wgpu::PollType::wait_indefinitely()).map(drop)
        };
        // wgpu reports a loss during the wait by panicking.
        let polled = catch_unwind(AssertUnwindSafe(poll));
        self.check_alive()?;
        match polled {
            Ok(Ok(())) => Ok(()),
            Ok(Err(error)) => Err(Error::DeviceLost(error.to_string())),
            Err(_) => Err(Error::DeviceLost("the driver failed during a wait".into())),
        }
    }

    /// Runs wgpu calls, and returns their errors instead of letting wgpu panic.
    pub(crate) fn guarded<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        use wgpu::ErrorFilter::{Internal, OutOfMemory, Validation};
        let scopes = [Validation, Internal, OutOfMemory].map(|filter| self.device().push_error_scope(filter));
        let result = work();
        // Exhaustion is popped first and wins: the validation errors after it are its echoes.
        let popped = scopes.into_iter().rev().map(|scope| pollster::block_on(scope.pop()));
        let caught = popped.reduce(Option::or).flatten();
        self.check_reported_loss()?;
        match caught {
            None => result,
            Some(wgpu::Error::OutOfMemory { .. }) => {
                Err(Error::OutOfMemory("the GPU refused an allocation".into()))
            }
            Some(error) => Err(Error::Validation(error.to_string())),
        }
    }

    /// Fails on a lost device, where wgpu's calls do nothing and report nothing. On a borrowed device
    /// the only way to tell is to make a buffer.
    pub(crate) fn check_alive(&self) -> Result<()> {
        match &self.shared.loss {
            Some(_) => self.check_reported_loss(),
            None => self.guarded(|| self.filled_buffer(&[0], wgpu::BufferUsages::MAP_WRITE).map(drop)),
        }
    }

    /// The part of [`Context::check_alive`] that costs nothing. It never fails on a borrowed device.
    pub(super) fn check_reported_loss(&self) -> Result<()> {
        let reason = self.shared.loss.as_ref().and_then(|loss| loss.get());
        reason.map_or(Ok(()), |reason| Err(Error::DeviceLost(reason.clone())))
    }

    /// A uniform buffer of these words. It is never rewritten, so recorded calls keep their own.
    pub(super) fn uniform(&self, words: &[u32]) -> Result<wgpu::Buffer> {
        let mut cache = lock(&self.shared.uniforms);
        if let Some(buffer) = cache.get(words) {
            return Ok(buffer.clone());
        }
        let buffer = self.filled_buffer(words, wgpu::BufferUsages::UNIFORM)?;
        cache.insert(words.to_vec(), buffer.clone());
        Ok(buffer)
    }

    fn filled_buffer(&self, words: &[u32], usage: wgpu::BufferUsages) -> Result<wgpu::Buffer> {
        #[cfg(test)]
        self.shared.filled_buffers.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
        let buffer = self.device().create_buffer(&wgpu::BufferDescriptor {
            label: None,
            size: size_of_val(words) as u64,
            usage,
            mapped_at_creation: true,
        });
        buffer
            .get_mapped_range_mut(..)
            .map_err(|_| Error::DeviceLost("it no longer makes buffers".into()))?
            .copy_from_slice(bytemuck::cast_slice(words));
        buffer.unmap();
        Ok(buffer)
    }
}

impl Capabilities {
    /// What a device opened by [`Context::from_adapter`] can do.
    pub fn of_adapter(adapter: &wgpu::Adapter) -> Self {
        let matrices = adapter.cooperative_matrix_properties();
        let mut capabilities =
            Self::new(&adapter.get_info(), adapter.features(), &adapter.limits(), &matrices);
        let extras = vulkan::query(adapter);
        capabilities.takes_spirv =
            extras.spirv_1_6 && adapter.features().contains(Features::PASSTHROUGH_SHADERS);
        capabilities.bf16 = extras.bf16 && capabilities.fragment.is_some() && capabilities.takes_spirv;
        // A software driver's heap size is nominal, and its allocations fail only when touched.
        let host_memory = capabilities.software.then(host_memory::available_bytes).flatten();
        capabilities.memory_bytes = host_memory.or(extras.memory_bytes);
        capabilities
    }
}

/// Locks a cache, which stays sound even if a holder panicked.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl std::fmt::Debug for Context {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Context({}, {} tier)", self.shared.info.name, self.tier())
    }
}
