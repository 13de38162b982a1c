//! Constructing, inspecting, recording and preparing: the same for every operator.

use std::any::Any;
use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use crate::{
    Arguments, Call, Context, Differentiable, Error, Named, Operator, Plan, Planner, PreparedCall, Result,
    Scratch, Tensor, TensorSpec, lock,
};

/// An operator that is planned and compiled for one configuration. Clones share it.
pub struct Op<O: Operator>(Arc<Built<O>>);

struct Built<O: Operator> {
    context: Context,
    config: O::Config,
    plan: Plan,
    scratch: Vec<Scratch>,
    kernels: O,
}

impl<O: Operator> Op<O> {
    /// Plans for `config`, compiles the kernels and allocates the scratch memory.
    ///
    /// While an operator of an equal configuration is in use on this context, it is shared instead. So the layers
    /// of a model that have one shape hold one set of scratch memory. That is safe since calls run in order.
    pub fn new(context: &Context, config: &O::Config) -> Result<Self> {
        if let Some(built) = Self::in_use(context, config) {
            return context.check_alive().map(|()| Self(built));
        }
        let (planner, kernels) = Self::planned(context, config)?;
        let plan = planner.plan();
        let scratch = planner.build()?;
        let built =
            Arc::new(Built { context: context.clone(), config: config.clone(), plan, scratch, kernels });
        let mut operators = lock(&context.shared.operators);
        operators.retain(|operator| operator.strong_count() > 0);
        operators.push(Arc::downgrade(&built) as _);
        Ok(Self(built))
    }

    /// Like [`new`](Self::new), and waits for a browser's compile and allocation errors, which `new` leaves
    /// to a later call.
    pub async fn new_async(context: &Context, config: &O::Config) -> Result<Self> {
        let operator = Self::new(context, config);
        context.settle().await.and(operator)
    }

    /// What [`new`](Self::new) would build, without compiling or allocating it.
    pub fn inspect(context: &Context, config: &O::Config) -> Result<Plan> {
        Ok(Self::planned(context, config)?.0.plan())
    }

    /// The tensors of a call whose inputs have the shapes in `given`. It needs no device.
    pub fn signature(config: &O::Config, given: &Named) -> Result<Vec<TensorSpec>> {
        Self::validate(config)?;
        O::signature(config, given)
    }

    fn validate(config: &O::Config) -> Result<()> {
        O::dtype(config).require_float()?;
        O::validate(config)
    }

    fn planned(context: &Context, config: &O::Config) -> Result<(Planner, O)> {
        Self::validate(config)?;
        let mut planner = Planner::new(context, O::dtype(config));
        let kernels = O::plan(&mut planner, config)?;
        Ok((planner, kernels))
    }

    fn in_use(context: &Context, config: &O::Config) -> Option<Arc<Built<O>>> {
        let operators = lock(&context.shared.operators);
        let mut same_type =
            operators.iter().filter_map(|operator| operator.upgrade()?.downcast::<Built<O>>().ok());
        same_type.find(|built| built.context.plans_like(context) && built.config == *config)
    }

    /// The kernels, tiles and scratch memory in use.
    pub fn plan(&self) -> &Plan {
        &self.0.plan
    }

    /// What it was planned for.
    pub fn config(&self) -> &O::Config {
        &self.0.config
    }

    /// The context that it was planned on.
    pub fn context(&self) -> &Context {
        &self.0.context
    }

    /// The scratch tensors that calls write.
    pub fn scratch(&self) -> impl Iterator<Item = &Tensor> {
        self.0.scratch.iter().filter(|scratch| !scratch.is_constant()).map(Deref::deref)
    }

    /// Records one call. It validates first, so a call that fails records nothing.
    pub fn record(&self, encoder: &mut wgpu::CommandEncoder, tensors: &O::Tensors<'_>) -> Result<()> {
        self.call(tensors)?.record(encoder)
    }

    /// Validates and binds what [`record`](Self::record) would record, to be encoded many times.
    pub fn prepare(&self, tensors: &O::Tensors<'_>) -> Result<PreparedCall> {
        self.call(tensors).map(|call| self.keep(call))
    }

    /// [`record`](Self::record), with the tensors by their names.
    pub fn record_named(&self, encoder: &mut wgpu::CommandEncoder, named: &Named) -> Result<()> {
        self.call_named(named)?.record(encoder)
    }

    /// [`prepare`](Self::prepare), with the tensors by their names.
    pub fn prepare_named(&self, named: &Named) -> Result<PreparedCall> {
        self.call_named(named).map(|call| self.keep(call))
    }

    fn call(&self, tensors: &O::Tensors<'_>) -> Result<Call> {
        let mut call = self.checked(&tensors.add_to(Named::new()), O::signature)?;
        self.0.kernels.dispatch(self.config(), &mut call, tensors)?;
        Ok(call)
    }

    fn call_named(&self, named: &Named) -> Result<Call> {
        let mut call = self.checked(named, O::signature)?;
        self.0.kernels.dispatch(self.config(), &mut call, &typed(named)?)?;
        Ok(call)
    }

    fn checked(&self, named: &Named, signature: Signature<O>) -> Result<Call> {
        Call::checked(self.context(), &signature(self.config(), named)?, named)
    }

    /// The prepared call keeps this operator in use, so that later layers still share it.
    fn keep(&self, mut call: Call) -> PreparedCall {
        call.held.push(Arc::clone(&self.0) as Arc<dyn Any + Send + Sync>);
        call.into()
    }
}

/// A struct would drop a number that it does not know, so that is refused.
fn typed<'a, T: Arguments<'a>>(named: &'a Named<'a>) -> Result<T> {
    let tensors = T::from_named(named)?;
    named.require_numbers_in(&tensors.add_to(Named::new()))?;
    Ok(tensors)
}

type Signature<O> = fn(&<O as Operator>::Config, &Named) -> Result<Vec<TensorSpec>>;

impl<O: Differentiable> Op<O> {
    /// Like [`signature`](Self::signature), for the backward call.
    pub fn backward_signature(config: &O::Config, given: &Named) -> Result<Vec<TensorSpec>> {
        Self::validate(config)?;
        Self::planned_backward_signature(config, given)
    }

    fn planned_backward_signature(config: &O::Config, given: &Named) -> Result<Vec<TensorSpec>> {
        let specs = O::backward_signature(config, given)?;
        if specs.is_empty() {
            return Err(Error::invalid("gradients need a plan whose `backward` is true"));
        }
        Ok(specs)
    }

    /// Records the gradients.
    pub fn record_backward(
        &self,
        encoder: &mut wgpu::CommandEncoder,
        tensors: &O::Gradients<'_>,
    ) -> Result<()> {
        self.call_backward(tensors)?.record(encoder)
    }

    /// Validates and binds what [`record_backward`](Self::record_backward) would record, to be encoded many times.
    pub fn prepare_backward(&self, tensors: &O::Gradients<'_>) -> Result<PreparedCall> {
        self.call_backward(tensors).map(|call| self.keep(call))
    }

    /// [`record_backward`](Self::record_backward), with the tensors by their names.
    pub fn record_backward_named(&self, encoder: &mut wgpu::CommandEncoder, named: &Named) -> Result<()> {
        self.call_backward_named(named)?.record(encoder)
    }

    /// [`prepare_backward`](Self::prepare_backward), with the tensors by their names.
    pub fn prepare_backward_named(&self, named: &Named) -> Result<PreparedCall> {
        self.call_backward_named(named).map(|call| self.keep(call))
    }

    fn call_backward_named(&self, named: &Named) -> Result<Call> {
        let mut call = self.checked(named, Self::planned_backward_signature)?;
        self.0.kernels.dispatch_backward(self.config(), &mut call, &typed(named)?)?;
        Ok(call)
    }

    fn call_backward(&self, tensors: &O::Gradients<'_>) -> Result<Call> {
        let mut call = self.checked(&tensors.add_to(Named::new()), Self::planned_backward_signature)?;
        self.0.kernels.dispatch_backward(self.config(), &mut call, tensors)?;
        Ok(call)
    }
}

/// For the methods that only one operator has.
impl<O: Operator> Deref for Op<O> {
    type Target = O;

    fn deref(&self) -> &O {
        &self.0.kernels
    }
}

impl<O: Operator> Clone for Op<O> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<O: Operator> fmt::Debug for Op<O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct(O::NAME).field("plan", self.plan()).finish_non_exhaustive()
    }
}
