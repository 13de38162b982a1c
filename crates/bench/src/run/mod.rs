//! `wgsparse run`: each operator on tensors from files, on the GPU or by its reference.

mod command;
mod near_misses;
mod overflow;

use wgsparse_formats::files::Inputs;
use wgsparse_gpu::{Context, DType, HostTensor, Op, Operator, Plan, Result, TensorSpec};
use wgsparse_reference::{Expected, Placed, Sources};

pub use command::{Chosen, Command};
pub use near_misses::{Lookalike, check_unused};
pub use overflow::describe_overflow;

/// An operator with its flags.
pub trait Operation {
    /// The names of the tensors that it takes.
    fn input_names(&self) -> &'static [&'static str];

    /// The other names of its optional inputs, and what users may expect it to take.
    fn lookalikes(&self) -> &'static [Lookalike];

    /// Names a flag that would have no effect with the others, or on these inputs.
    fn idle_flag(&self, _inputs: &Inputs) -> Option<&'static str> {
        None
    }

    /// The inputs that are read as f32, whatever the type of the others.
    fn f32_input_names(&self) -> &'static [&'static str] {
        &[]
    }

    /// The outputs that are logarithms, in which an infinity is no overflow.
    fn logarithm_names(&self) -> &'static [&'static str] {
        &[]
    }

    /// The files that it reads besides its inputs.
    fn other_files(&self) -> Result<Vec<std::path::PathBuf>> {
        Ok(Vec::new())
    }

    /// Validates the inputs and computes; without a context, by the CPU reference.
    fn run(&self, inputs: &Inputs, context: Option<&Context>) -> Result<Outputs>;
}

pub struct Outputs {
    pub tensors: Vec<(&'static str, HostTensor)>,
    /// What ran on the GPU.
    pub plan: Option<Plan>,
}

impl Outputs {
    pub fn evaluate(expected: &[Expected]) -> Result<Self> {
        let tensors = expected.iter().map(|output| Ok((output.name(), output.evaluate()?)));
        Ok(Self { tensors: tensors.collect::<Result<_>>()?, plan: None })
    }

    /// Adds a tensor, unless there is one of that name.
    pub fn with(mut self, name: &'static str, tensor: Option<HostTensor>) -> Self {
        let is_new = self.tensors.iter().all(|(known, _)| *known != name);
        self.tensors.extend(tensor.filter(|_| is_new).map(|tensor| (name, tensor)));
        self
    }
}

/// A call whose configuration and inputs are known to fit each other.
pub struct Job<'a, O: Operator> {
    config: &'a O::Config,
    sources: Sources,
    specs: Vec<TensorSpec>,
    /// Outputs that only pass from the forward call to the backward one, and are not kept.
    pub internal: &'static [&'static str],
}

impl<'a, O: Operator> Job<'a, O> {
    pub fn new(config: &'a O::Config, sources: Sources) -> Result<Self> {
        Ok(Self { specs: sources.signature::<O>(config)?, config, sources, internal: &[] })
    }

    /// Computes on the GPU, or without a context by `reference`.
    pub fn run(
        &self,
        context: Option<&Context>,
        reference: impl FnOnce() -> Result<Outputs>,
    ) -> Result<Outputs> {
        let Some(context) = context else { return reference() };
        let operator = Op::<O>::new(context, self.config)?;
        let placed = Placed::new(context, &self.specs, &self.sources)?;
        context.submit(|encoder| operator.record_named(encoder, &placed.named()))?;
        let kept = placed.outputs().filter(|(spec, _)| !self.internal.contains(&spec.name));
        let tensors = kept.map(|(spec, tensor)| Ok((spec.name, context.download(tensor)?)));
        Ok(Outputs { tensors: tensors.collect::<Result<_>>()?, plan: Some(operator.plan().clone()) })
    }

    /// For a softmax, whose backward call starts from `y`. In f16 its small entries would have lost their digits, so a
    /// job with gradients is then run as `in_f32`, and its outputs are rounded.
    pub fn run_softmax(
        &self,
        in_f32: &O::Config,
        context: Option<&Context>,
        reference: impl FnOnce() -> Result<Outputs>,
    ) -> Result<Outputs> {
        if context.is_none() || !self.specs.iter().any(|spec| (spec.name, spec.dtype) == ("dy", DType::F16)) {
            return self.run(context, reference);
        }
        let sources = self.sources.clone().converted(DType::F16, DType::F32)?;
        let mut outputs = Job::<O>::new(in_f32, sources)?.run(context, reference)?;
        for (_, tensor) in &mut outputs.tensors {
            *tensor = tensor.convert(DType::F16)?;
        }
        Ok(outputs)
    }
}
