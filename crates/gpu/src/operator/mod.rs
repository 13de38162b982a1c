//! The operator interface: what an operator must say, and everything that follows from it.

pub(crate) mod arguments;
pub(crate) mod named;
pub(crate) mod op;
pub(crate) mod sequence;
pub(crate) mod spec;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Arguments, Call, DType, Named, Planner, Result, TensorSpec};

/// The kernels and scratch memory of an operator, and how it is called. [`Op`](crate::Op) makes it usable.
pub trait Operator: Sized + Send + Sync + 'static {
    /// Its name, as `wgsparse run` spells those that it has.
    const NAME: &'static str;

    /// What it is planned for. Operators of equal configurations share their kernels and scratch memory.
    type Config: Clone + PartialEq + Serialize + DeserializeOwned + Send + Sync;

    /// The tensors of one call, as [`tensors!`](crate::tensors) declares them.
    type Tensors<'a>: Arguments<'a>;

    /// The float type that its shaders are rendered for.
    fn dtype(config: &Self::Config) -> DType;

    /// Refuses a configuration that no device could run.
    fn validate(_config: &Self::Config) -> Result<()> {
        Ok(())
    }

    /// Describes every tensor of a call whose inputs have the shapes in `given`.
    fn signature(config: &Self::Config, given: &Named) -> Result<Vec<TensorSpec>>;

    /// Plans the kernels and the scratch memory, for a valid configuration.
    ///
    /// Calls share the scratch memory, so none may rely on what another left there.
    fn plan(planner: &mut Planner, config: &Self::Config) -> Result<Self>;

    /// Adds the dispatches of one call, whose tensors are known to match the signature.
    fn dispatch(&self, config: &Self::Config, call: &mut Call, tensors: &Self::Tensors<'_>) -> Result<()>;
}

/// An operator with a backward call.
pub trait Differentiable: Operator {
    /// The tensors of one backward call.
    type Gradients<'a>: Arguments<'a>;

    /// Like [`Operator::signature`]. It is empty if the configuration does not plan the backward call.
    fn backward_signature(config: &Self::Config, given: &Named) -> Result<Vec<TensorSpec>>;

    /// Like [`Operator::dispatch`]. It is called only if the backward call was planned.
    fn dispatch_backward(
        &self,
        config: &Self::Config,
        call: &mut Call,
        tensors: &Self::Gradients<'_>,
    ) -> Result<()>;
}
