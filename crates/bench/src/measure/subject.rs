//! An operator with its configuration, for code that serves any of several.

use std::any::Any;
use std::sync::Arc;
use wgsparse_gpu::{Context, Named, Op, Operator, Plan, PreparedCall, Result, TensorSpec};
use wgsparse_reference::{Expected, Placed, Sources, Verdict};

use super::suite::{Prepare, Step, Trial};

pub trait Subject: Any + Send + Sync {
    fn inspect(&self, context: &Context) -> Result<Plan>;

    /// Every tensor of a call on `sources`, which must be what the call takes.
    fn signature(&self, sources: &Sources) -> Result<Vec<TensorSpec>>;

    /// Whether the other is the same operator, of an equal configuration.
    fn equals(&self, other: &dyn Subject) -> bool;

    fn build(&self, context: &Context) -> Result<Arc<dyn Built>>;

    /// Puts the tensors of a call on `sources` on the GPU. Every variant is then that call.
    fn load(&self, context: &Context, sources: &Sources, expected: Vec<Expected>) -> Result<Prepare>;
}

/// An [`Op`] of any operator.
pub trait Built: Send + Sync {
    fn plan(&self) -> &Plan;

    fn prepare(&self, named: &Named) -> Result<PreparedCall>;

    fn trial(&self, placed: Placed, verify: Box<dyn Step<Verdict>>) -> Trial;
}

struct Configured<O: Operator>(O::Config);

pub fn subject<O: Operator>(config: O::Config) -> Arc<dyn Subject> {
    Arc::new(Configured::<O>(config))
}

impl<O: Operator> Subject for Configured<O> {
    fn inspect(&self, context: &Context) -> Result<Plan> {
        Op::<O>::inspect(context, &self.0)
    }

    fn signature(&self, sources: &Sources) -> Result<Vec<TensorSpec>> {
        sources.signature::<O>(&self.0)
    }

    fn equals(&self, other: &dyn Subject) -> bool {
        (other as &dyn Any).downcast_ref::<Self>().is_some_and(|other| other.0 == self.0)
    }

    fn build(&self, context: &Context) -> Result<Arc<dyn Built>> {
        Ok(Arc::new(Op::<O>::new(context, &self.0)?))
    }

    fn load(&self, context: &Context, sources: &Sources, expected: Vec<Expected>) -> Result<Prepare> {
        let (placed, config) = (Placed::new(context, &self.signature(sources)?, sources)?, self.0.clone());
        Ok(Box::new(move |context, _| {
            Ok(Trial::new(Op::<O>::new(context, &config)?, &placed, expected.clone()))
        }))
    }
}

impl<O: Operator> Built for Op<O> {
    fn plan(&self) -> &Plan {
        Op::plan(self)
    }

    fn prepare(&self, named: &Named) -> Result<PreparedCall> {
        self.prepare_named(named)
    }

    fn trial(&self, placed: Placed, verify: Box<dyn Step<Verdict>>) -> Trial {
        Trial::in_turn(self.clone(), vec![placed], async move |context: &Context| verify.run(context).await)
    }
}
