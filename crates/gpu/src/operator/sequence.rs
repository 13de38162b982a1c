//! Many calls that are prepared once and encoded in one pass.

use crate::kernel::prepared::begin_pass;
use crate::{Dispatch, Op, Operator, PreparedCall, Result};

/// Calls of any operators that run in order, such as a whole step of a model.
///
/// Like a [`PreparedCall`], it creates nothing when it is encoded, cannot fail then, and keeps its tensors and
/// operators alive. Layers of one configuration share their scratch memory; see [`Op::new`].
///
/// ```
/// use wgsparse::copy::{self, TensorCopy};
/// use wgsparse::dense::{self, Dense};
/// use wgsparse::{Context, ContextOptions, DType, HostTensor, Sequence};
///
/// let context = Context::new(&ContextOptions::with_software_fallback())?;
/// let one = |value| context.upload(&HostTensor::from_f32(DType::F32, &[1, 1], &[value])?);
/// let (x, factor, y) = (one(1.0)?, one(3.0)?, one(0.0)?);
/// let dense = Dense::new(&context, &dense::Config::new(DType::F32, 1, 1, 1))?;
/// let copy = TensorCopy::new(&context, &copy::Config::new(DType::F32))?;
///
/// let mut step = Sequence::new();
/// step.add(&dense, &dense::Tensors { a: &x, b: &factor, c: &y })?;
/// step.add(&copy, &copy::Tensors { source: &y, destination: &x })?;
/// context.submit(|encoder| {
///     (0..2).for_each(|_| step.record(encoder));
///     Ok(())
/// })?;
/// assert_eq!(context.download(&x)?.to_f32(), [9.0]);
/// # Ok::<(), wgsparse::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Sequence(Vec<PreparedCall>);

impl Sequence {
    /// No calls.
    pub fn new() -> Self {
        Self::default()
    }

    /// Prepares a call and appends it. If that fails, the sequence is as it was.
    pub fn add<O: Operator>(&mut self, operator: &Op<O>, tensors: &O::Tensors<'_>) -> Result<()> {
        operator.prepare(tensors).map(|call| self.push(call))
    }

    /// Appends a call that is prepared already, such as a backward one.
    pub fn push(&mut self, call: PreparedCall) {
        self.0.push(call);
    }

    /// Records every call in one compute pass.
    pub fn record(&self, encoder: &mut wgpu::CommandEncoder) {
        self.encode(&mut begin_pass(encoder));
    }

    /// Adds every call to the application's pass. It changes the pass's pipeline and its bind groups 0 and 1.
    pub fn encode(&self, pass: &mut wgpu::ComputePass) {
        self.0.iter().for_each(|call| call.encode(pass));
    }

    /// Every dispatch in order, for a profiler that encodes them one by one.
    pub fn dispatches(&self) -> impl Iterator<Item = &Dispatch> {
        self.0.iter().flat_map(PreparedCall::dispatches)
    }
}

impl From<PreparedCall> for Sequence {
    fn from(call: PreparedCall) -> Self {
        Self(vec![call])
    }
}

impl Extend<PreparedCall> for Sequence {
    fn extend<Calls: IntoIterator<Item = PreparedCall>>(&mut self, calls: Calls) {
        self.0.extend(calls);
    }
}

impl IntoIterator for Sequence {
    type Item = PreparedCall;
    type IntoIter = std::vec::IntoIter<PreparedCall>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

impl FromIterator<PreparedCall> for Sequence {
    fn from_iter<Calls: IntoIterator<Item = PreparedCall>>(calls: Calls) -> Self {
        Self(calls.into_iter().collect())
    }
}
