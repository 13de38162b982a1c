//! A device, and what the operators share on it.

use hashlink::LruCache;
use std::any::Any;
use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex, OnceLock, Weak};

use crate::device::scopes::Unsettled;
use crate::kernel::bind_groups::{BindGroups, MOST_KEPT};
use crate::kernel::program::Program;
use crate::kernel::templates::Templates;
use crate::tensor::Piece;
use crate::{Capabilities, DType, Error, Obstacle, Result, Tier, lock};

/// A wgpu device with the pipelines compiled for it. Clones share both.
#[derive(Clone)]
pub struct Context {
    pub(crate) shared: Arc<Shared>,
    capabilities: Arc<Capabilities>,
    /// Tuned choices by shape class.
    pub(crate) choices: Arc<BTreeMap<String, String>>,
    pub(crate) templates: Arc<Templates>,
}

pub(crate) struct Shared {
    device: wgpu::Device,
    queue: wgpu::Queue,
    info: wgpu::AdapterInfo,
    /// Set by the device-lost callback, which on a borrowed device belongs to the application.
    loss: Option<Arc<OnceLock<String>>>,
    uniforms: Mutex<LruCache<Vec<u32>, wgpu::Buffer>>,
    spares: Mutex<Vec<wgpu::Buffer>>,
    /// The buffer that the last download went through.
    pub staging: Mutex<Option<wgpu::Buffer>>,
    pub unsettled: Unsettled,
    pub bind_groups: Arc<BindGroups>,
    pub programs: Mutex<HashMap<String, Arc<Program>>>,
    /// Every operator that was built, for as long as it is in use.
    pub operators: Mutex<Vec<Weak<dyn Any + Send + Sync>>>,
    pub allocated_bytes: Arc<AtomicU64>,
}

impl Context {
    /// A context that has probed nothing.
    #[doc(hidden)]
    pub fn assemble(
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
            spares: Mutex::default(),
            staging: Mutex::default(),
            operators: Mutex::default(),
            unsettled: Unsettled::default(),
            bind_groups: Arc::default(),
            programs: Mutex::default(),
            allocated_bytes: Arc::default(),
        };
        Self {
            shared: Arc::new(shared),
            capabilities: Arc::new(capabilities),
            choices: Arc::default(),
            templates: Templates::embedded(),
        }
    }

    /// The same device, held to `tier`; an error if it lacks that tier.
    pub fn with_tier(&self, tier: Tier) -> Result<Self> {
        if tier > self.tier() {
            let notes: String = self.notes().iter().map(|note| format!(": {note}")).collect();
            return Err(Obstacle::Tier { best: self.tier() }.described(format!(
                "{} lacks the {tier} tier; its best is {}{notes}",
                self.shared.info.name,
                self.tier()
            )));
        }
        Ok(self.with_capabilities(|capabilities| capabilities.restrict(tier)))
    }

    /// The same device, planned for as if its capabilities were different.
    #[doc(hidden)]
    pub fn with_capabilities(&self, change: impl FnOnce(&mut Capabilities)) -> Self {
        let mut context = self.clone();
        change(Arc::make_mut(&mut context.capabilities));
        context
    }

    /// Whether an operator is the same when it is planned on `other`, which has the same device.
    pub(crate) fn plans_like(&self, other: &Self) -> bool {
        self.capabilities == other.capabilities
            && self.choices == other.choices
            && Arc::ptr_eq(&self.templates, &other.templates)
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

    /// Whether products of this type can run on matrix units.
    pub fn has_matrices_for(&self, dtype: DType) -> bool {
        self.capabilities.fragment_for(dtype).is_ok()
    }

    /// Why the device is used for less than it offers, as when its matrix units fail their trial.
    /// Every [`Plan`](crate::Plan) repeats these.
    pub fn notes(&self) -> &[String] {
        &self.capabilities.caveats
    }

    #[doc(hidden)]
    pub fn capabilities(&self) -> &Capabilities {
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

    /// Fails on a lost device, where wgpu's calls do nothing and report nothing. On a borrowed device
    /// the only way to tell is to make a buffer.
    pub(crate) fn check_alive(&self) -> Result<()> {
        match &self.shared.loss {
            Some(_) => self.check_reported_loss(),
            None => self.guarded(|| self.filled_buffer(&[0], wgpu::BufferUsages::MAP_WRITE).map(drop)),
        }
    }

    /// The part of [`Context::check_alive`] that costs nothing. It never fails on a borrowed device.
    pub(crate) fn check_reported_loss(&self) -> Result<()> {
        let reason = self.shared.loss.as_ref().and_then(|loss| loss.get());
        reason.map_or(Ok(()), |reason| Err(Error::DeviceLost(reason.clone())))
    }

    /// A uniform buffer of these words. It is never rewritten, so recorded calls keep their own.
    pub(crate) fn uniform(&self, words: &[u32]) -> Result<wgpu::Buffer> {
        let mut cache = lock(&self.shared.uniforms);
        if let Some(buffer) = cache.get(words) {
            return Ok(buffer.clone());
        }
        let buffer = self.filled_buffer(words, wgpu::BufferUsages::UNIFORM)?;
        cache.insert(words.to_vec(), buffer.clone());
        Ok(buffer)
    }

    /// What to bind where a kernel has a writable binding that it will not touch. Each number has its own.
    pub(crate) fn spare_piece(&self, number: usize) -> Result<Piece> {
        let mut spares = lock(&self.shared.spares);
        while spares.len() <= number {
            spares.push(self.guarded(|| self.filled_buffer(&[0; 4], wgpu::BufferUsages::STORAGE))?);
        }
        Ok(Piece { buffer: spares[number].clone(), bytes: 0..16 })
    }

    fn filled_buffer(&self, words: &[u32], usage: wgpu::BufferUsages) -> Result<wgpu::Buffer> {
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

impl std::fmt::Debug for Context {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Context({}, {} tier)", self.shared.info.name, self.tier())
    }
}
