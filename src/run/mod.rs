//! `wgsparse run`: each operator on tensors from files, on the GPU or by its reference.

mod gelu_sparse;
mod sigma_schedule;

use crate::files::Inputs;
use crate::reference::Expected;
use crate::{Context, Error, HostTensor, Plan, Result, Tensor};

/// An operator with its flags.
#[derive(clap::Subcommand)]
pub enum Operator {
    /// The sparse GELU gate of Gemma 3n: x [..., 2d] to y [..., d]
    GeluSparse(gelu_sparse::Flags),
    /// The sigma schedule of MiniMax H3, bit for bit
    SigmaSchedule(sigma_schedule::Flags),
}

impl Operator {
    pub fn operation(&self) -> &dyn Operation {
        match self {
            Operator::GeluSparse(flags) => flags,
            Operator::SigmaSchedule(flags) => flags,
        }
    }
}

pub trait Operation {
    /// The names of the tensors that it takes.
    fn input_names(&self) -> &'static [&'static str];

    /// Validates the inputs and computes; without a context, by the CPU reference.
    fn run(&self, inputs: &Inputs, context: Option<&Context>) -> Result<Outputs>;
}

pub struct Outputs {
    pub tensors: Vec<(&'static str, HostTensor)>,
    /// What ran on the GPU.
    pub plan: Option<Plan>,
}

impl Outputs {
    fn evaluate(expected: &[Expected]) -> Result<Self> {
        let tensors = expected.iter().map(|output| Ok((output.name(), output.evaluate()?)));
        Ok(Self { tensors: tensors.collect::<Result<_>>()?, plan: None })
    }

    fn download(context: &Context, plan: &Plan, tensors: &[(&'static str, &Tensor)]) -> Result<Self> {
        let tensors = tensors.iter().map(|&(name, tensor)| Ok((name, context.download(tensor)?)));
        Ok(Self { tensors: tensors.collect::<Result<_>>()?, plan: Some(plan.clone()) })
    }
}

/// Uploads an input; an error about its size names it.
fn upload(context: &Context, name: &str, tensor: &HostTensor) -> Result<Tensor> {
    context.upload(tensor).map_err(|error| match error {
        Error::OutOfMemory(cause) => Error::OutOfMemory(format!("tensor `{name}`: {cause}")),
        Error::Unsupported(cause) => Error::Unsupported(format!("tensor `{name}`: {cause}")),
        other => other,
    })
}
