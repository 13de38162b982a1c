//! An operator's call by names, and what it left on the GPU.

use std::ops::Index;
use wgsparse::operator::Operator;
use wgsparse::reference::{Allocator, Expected, Guards, Placed, Sources};
use wgsparse::{Context, HostTensor, Op, Plan, Tensor};

pub struct Outcome {
    context: Context,
    pub plan: Plan,
    pub placed: Placed,
}

/// [`guarded`] or [`unguarded`], for an operator of this configuration.
pub type Run<Config> = fn(&Context, &Config, &Sources) -> Outcome;

/// Plans and calls an operator on tensors between guard regions, which must stay intact.
#[track_caller]
pub fn guarded<O: Operator>(context: &Context, config: &O::Config, sources: &Sources) -> Outcome {
    Outcome::guarded(&Op::<O>::new(context, config).unwrap(), sources)
}

/// The same on ordinary tensors, which have no gaps and may span bindings.
#[track_caller]
pub fn unguarded<O: Operator>(context: &Context, config: &O::Config, sources: &Sources) -> Outcome {
    Outcome::new(context, &Op::<O>::new(context, config).unwrap(), sources)
}

impl Outcome {
    #[track_caller]
    pub fn new<O: Operator>(allocator: &impl Allocator, operator: &Op<O>, sources: &Sources) -> Self {
        let (context, specs) =
            (operator.context().clone(), sources.signature::<O>(operator.config()).unwrap());
        let placed = Placed::new(allocator, &specs, sources).unwrap();
        let overwritten = placed.outputs().filter(|(spec, _)| !spec.is_input);
        overwritten.for_each(|(_, output)| context.poison(output).unwrap());
        context.submit(|encoder| operator.record_named(encoder, &placed.named())).unwrap();
        Self { context, plan: operator.plan().clone(), placed }
    }

    #[track_caller]
    pub fn guarded<O: Operator>(operator: &Op<O>, sources: &Sources) -> Self {
        let guards = Guards::new(operator.context());
        let outcome = Self::new(&guards, operator, sources);
        pollster::block_on(guards.check()).unwrap();
        outcome
    }

    /// Fails unless each of `expected` bounds the tensor of its name.
    #[track_caller]
    pub fn matching<'a>(self, expected: impl IntoIterator<Item = &'a Expected>) -> Self {
        for expected in expected {
            if let Err(failure) =
                pollster::block_on(expected.verify_on(&self.context, &self[expected.name()]))
            {
                panic!("{:?}: {failure:?}\n{}", self.context, self.plan);
            }
        }
        self
    }

    pub fn host(&self, name: &str) -> HostTensor {
        self.context.download(&self[name]).unwrap()
    }

    pub fn floats(&self, name: &str) -> Vec<f32> {
        self.host(name).to_f32()
    }

    /// The bytes of every output.
    pub fn bits(&self) -> Vec<Vec<u8>> {
        self.placed.outputs().map(|(spec, _)| self.host(spec.name).bytes().into()).collect()
    }

    /// Whether each of these tensors spans bindings.
    pub fn spans(&self, names: &[&str]) -> bool {
        names.iter().all(|name| self[name].bindings().len() > 1)
    }
}

impl Index<&str> for Outcome {
    type Output = Tensor;

    fn index(&self, name: &str) -> &Tensor {
        &self.placed[name]
    }
}
