//! One call of an operator: its checked tensors, and the dispatches that it records.

use std::any::Any;
use std::sync::{Arc, OnceLock};

use crate::host::shape::Shaped;
use crate::kernel::prepared::begin_pass;
use crate::{AnyTensor, Context, Dispatch, Named, Result, Tensor, TensorFault, TensorSpec};

/// The dispatches of one call. Everything is validated while they are collected, so a failed call records nothing.
pub struct Call {
    pub(crate) context: Context,
    pub(crate) arguments: Vec<Argument>,
    pub(crate) dispatches: Vec<Dispatch>,
    /// What must live as long as the dispatches, such as the allocation of every tensor that they bind.
    pub(crate) held: Vec<Arc<dyn Any + Send + Sync>>,
    /// Whether the device was alive when the call first had to create something.
    pub(crate) alive: OnceLock<Result<()>>,
}

pub(crate) struct Argument {
    pub name: &'static str,
    pub tensor: Tensor,
    written: bool,
}

impl Call {
    /// A call of bare kernels, whose tensors nothing has checked.
    #[doc(hidden)]
    pub fn new(context: &Context) -> Self {
        let (arguments, dispatches, held) = Default::default();
        Self { context: context.clone(), arguments, dispatches, held, alive: OnceLock::new() }
    }

    /// Fails unless `named` has exactly the tensors that `specs` describes.
    pub(crate) fn checked(context: &Context, specs: &[TensorSpec], named: &Named) -> Result<Self> {
        if let Some(name) = named.tensor_names().find(|name| specs.iter().all(|spec| spec.name != *name)) {
            return Err(TensorFault::Unused.of(name));
        }
        let mut call = Self::new(context);
        for spec in specs {
            match named.tensor(spec.name) {
                Some(tensor) => call.admit(spec, tensor)?,
                None if spec.is_optional && named.tensor_names().all(|name| name != spec.name) => {}
                None => return Err(TensorFault::Missing.of(spec.name)),
            }
        }
        Ok(call)
    }

    fn admit(&mut self, spec: &TensorSpec, given: &dyn AnyTensor) -> Result<()> {
        let tensor = given.storage();
        match spec.format.is_quantized() || given.format().is_quantized() {
            true => spec.require_weights(given.format(), given.shape())?,
            false => tensor.require_spec(spec)?,
        }
        for old in &self.arguments {
            let problem = if old.written != spec.is_output && old.tensor.shares_buffer(tensor) {
                format!("shares a buffer with `{}`; an output needs a buffer that holds no input", old.name)
            } else if old.written && spec.is_output && old.tensor.overlaps(tensor) {
                format!("overlaps the output `{}`", old.name)
            } else {
                continue;
            };
            return Err(TensorFault::Aliased { with: old.name.into() }.described(spec.name, problem));
        }
        self.arguments.push(Argument { name: spec.name, tensor: tensor.clone(), written: spec.is_output });
        Ok(())
    }

    /// Records every dispatch in one compute pass.
    #[doc(hidden)]
    pub fn record(&self, encoder: &mut wgpu::CommandEncoder) -> Result<()> {
        self.context.check_reported_loss()?;
        let mut pass = begin_pass(encoder);
        self.dispatches.iter().for_each(|dispatch| dispatch.encode(&mut pass));
        Ok(())
    }
}
