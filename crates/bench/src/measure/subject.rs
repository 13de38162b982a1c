//! An operator with its configuration, for a case that picks one of several.

use wgsparse_gpu::{Context, Op, Operator, Plan, Result};
use wgsparse_reference::{Expected, Placed, Sources};

use super::suite::{Prepare, Trial};

pub trait Subject {
    fn inspect(&self, context: &Context) -> Result<Plan>;

    /// Puts the tensors of a call on `sources` on the GPU. Every variant is then that call.
    fn load(&self, context: &Context, sources: &Sources, expected: Vec<Expected>) -> Result<Prepare>;
}

struct Configured<O: Operator>(O::Config);

pub fn subject<O: Operator>(config: O::Config) -> Box<dyn Subject> {
    Box::new(Configured::<O>(config))
}

impl<O: Operator> Subject for Configured<O> {
    fn inspect(&self, context: &Context) -> Result<Plan> {
        Op::<O>::inspect(context, &self.0)
    }

    fn load(&self, context: &Context, sources: &Sources, expected: Vec<Expected>) -> Result<Prepare> {
        let (placed, config) =
            (Placed::new(context, &sources.signature::<O>(&self.0)?, sources)?, self.0.clone());
        Ok(Box::new(move |context, _| {
            Ok(Trial::new(Op::<O>::new(context, &config)?, &placed, expected.clone()))
        }))
    }
}
