//! An operator's two calls as one.

use wgsparse_gpu::{Arguments, Call, DType, Differentiable, Named, Operator, Planner, Result, TensorSpec};

/// An operator whose call is the forward call of `O` and then, if the configuration has it, the backward call.
pub struct WithGradients<O>(O);

/// The tensors of both calls.
pub struct Both<'a, O: Differentiable> {
    forward: O::Tensors<'a>,
    backward: Option<O::Gradients<'a>>,
}

impl<'a, O: Differentiable> Arguments<'a> for Both<'a, O> {
    fn add_to(&self, named: Named<'a>) -> Named<'a> {
        self.backward.iter().fold(self.forward.add_to(named), |named, backward| backward.add_to(named))
    }

    fn from_named(named: &'a Named<'a>) -> Result<Self> {
        // The signature has made sure that the gradients are either all there, or not planned.
        Ok(Self { forward: Arguments::from_named(named)?, backward: Arguments::from_named(named).ok() })
    }
}

impl<O: Differentiable> Operator for WithGradients<O> {
    const NAME: &'static str = O::NAME;
    type Config = O::Config;
    type Tensors<'a> = Both<'a, O>;

    fn dtype(config: &O::Config) -> DType {
        O::dtype(config)
    }

    fn validate(config: &O::Config) -> Result<()> {
        O::validate(config)
    }

    /// A tensor that both calls have is described as in the forward one.
    fn signature(config: &O::Config, given: &Named) -> Result<Vec<TensorSpec>> {
        let mut specs = O::signature(config, given)?;
        let shapes = specs.iter().fold(given.clone(), |all, spec| all.with_shape(spec.name, &spec.shape));
        let mut more = O::backward_signature(config, &shapes)?;
        more.retain(|spec| specs.iter().all(|known| known.name != spec.name));
        specs.extend(more);
        Ok(specs)
    }

    fn plan(planner: &mut Planner, config: &O::Config) -> Result<Self> {
        O::plan(planner, config).map(Self)
    }

    fn dispatch(&self, config: &O::Config, call: &mut Call, tensors: &Both<O>) -> Result<()> {
        self.0.dispatch(config, call, &tensors.forward)?;
        tensors.backward.iter().try_for_each(|gradients| self.0.dispatch_backward(config, call, gradients))
    }
}
