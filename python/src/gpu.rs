//! An opened device, with the plans, the memory and the prepared calls that later calls use again.

use std::sync::Arc;
use wgsparse_bench::measure::subject::{Built, Subject};
use wgsparse_bench::run::Chosen;
use wgsparse_gpu::{AnyTensor, Context, DType, Error, PreparedCall, Result, Tensor, WeightTensor};

use crate::kept::Kept;
use crate::submitter::Submitter;

const MOST_PLANS: usize = 64;
const MOST_FREE_TENSORS: usize = 64;
const MOST_CALLS: usize = 256;
/// Each of the three may keep one part in this many of the GPU's memory alive.
const KEPT_SHARE: u64 = 8;

pub struct Gpu {
    context: Context,
    submitter: Submitter,
    plans: Kept<(Arc<dyn Subject>, Arc<dyn Built>)>,
    /// Tensors that Python has dropped. Work runs in order, so a later call may write one at once.
    free: Kept<Tensor>,
    calls: Kept<(Binding, PreparedCall)>,
}

/// All that a prepared call depends on. A buffer always holds a tensor of the same type and shape.
pub struct Binding {
    operation: Arc<Chosen>,
    operator: Arc<dyn Built>,
    buffers: Vec<(&'static str, wgpu::Buffer)>,
    bytes: u64,
}

impl Binding {
    pub fn new(operation: &Arc<Chosen>, operator: &Arc<dyn Built>) -> Self {
        let (operation, operator) = (Arc::clone(operation), Arc::clone(operator));
        Self { operation, bytes: operator.plan().scratch_bytes, operator, buffers: Vec::new() }
    }

    pub fn add(&mut self, name: &'static str, tensor: &WeightTensor) {
        self.buffers.push((name, tensor.storage().locate(0).0.clone()));
        self.bytes += tensor.bytes();
    }

    fn equals(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.operator, &other.operator)
            && Arc::ptr_eq(&self.operation, &other.operation)
            && self.buffers == other.buffers
    }
}

impl Gpu {
    pub fn new(context: Context) -> Result<Self> {
        let bytes = context.memory_bytes().unwrap_or(0) / KEPT_SHARE;
        Ok(Self {
            submitter: Submitter::new(&context)?,
            context,
            plans: Kept::new(MOST_PLANS, bytes),
            free: Kept::new(MOST_FREE_TENSORS, bytes),
            calls: Kept::new(MOST_CALLS, bytes),
        })
    }

    /// The context, for work that must come after every call so far.
    pub fn context(&self) -> Result<&Context> {
        self.submitter.flush().map(|()| &self.context)
    }

    pub fn plan(&self, subject: &Arc<dyn Subject>) -> Result<Arc<dyn Built>> {
        let built = match self.plans.take(|(known, _)| known.equals(&**subject)) {
            Some((_, built)) => built,
            None => subject.build(&self.context)?,
        };
        // The newer of two equal patterns is kept, since the next call compares with that by its address.
        self.plans.put((Arc::clone(subject), Arc::clone(&built)), built.plan().scratch_bytes);
        Ok(built)
    }

    pub fn plan_count(&self) -> usize {
        self.plans.count()
    }

    /// A tensor that may hold anything.
    pub fn allocate(&self, dtype: DType, shape: &[usize]) -> Result<Tensor> {
        let free = self.free.take(|tensor| tensor.dtype() == dtype && tensor.shape() == shape);
        free.map_or_else(|| self.context.zeros(dtype, shape), Ok)
    }

    /// Takes back a plain tensor that only submitted or waiting calls still use.
    pub fn release(&self, tensor: &WeightTensor) {
        self.free.put(tensor.storage().clone(), tensor.bytes());
    }

    /// Hands a call to the GPU, and does not wait for it. It is prepared only if it is new.
    pub fn submit(&self, binding: Binding, prepare: impl FnOnce() -> Result<PreparedCall>) -> Result<()> {
        let call = self
            .calls
            .take(|(known, _)| known.equals(&binding))
            .map_or_else(prepare, |(_, call)| Ok(call))?;
        let bytes = binding.bytes;
        self.calls.put((binding, call.clone()), bytes);
        self.submitter.push(call)
    }

    /// Uploads start only with a submission, and hold their staging memory until then.
    pub fn start_uploads(&self) -> Result<()> {
        self.context()?.submit(|_| Ok(()))
    }

    pub fn synchronize(&self) -> Result<()> {
        self.context()?.wait()
    }

    pub fn empty_cache(&self) -> Result<()> {
        self.calls.clear();
        self.plans.clear();
        self.free.clear();
        // wgpu frees a buffer only when it sees that the work on it is done.
        self.start_uploads().and_then(|()| self.synchronize())
    }

    /// What is only kept for later must not be why `task` runs out of memory.
    pub fn with_room<T>(&self, task: impl Fn() -> Result<T>) -> Result<T> {
        match task() {
            Err(Error::OutOfMemory(_)) => self.empty_cache().and_then(|()| task()),
            outcome => outcome,
        }
    }

    /// It may be lost already, and afterwards it is, so the errors say nothing new.
    pub fn close(&self) {
        drop(self.empty_cache());
        self.context.device().destroy();
        drop(self.context.wait());
    }
}
