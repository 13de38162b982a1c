//! `wgsparse run`: each operator on tensors from files, on the GPU or by its reference.

mod blocksparse;
mod csr;
mod gelu_sparse;
mod sigma_schedule;

use crate::files::Inputs;
use crate::reference::Expected;
use crate::shape::Shaped;
use crate::{Context, DType, Error, HostTensor, Plan, Result, Tensor};

/// An operator with its flags.
#[derive(clap::Subcommand)]
pub enum Operator {
    /// The sparse GELU gate of Gemma 3n: x [..., 2d] to y [..., d]
    GeluSparse(gelu_sparse::Flags),
    /// The sigma schedule of MiniMax H3, bit for bit
    SigmaSchedule(sigma_schedule::Flags),
    /// c = op(a)·op(b), where one of the three is block-sparse: a, b, layout, dc? to c, da, db
    BlocksparseMatmul(blocksparse::Matmul),
    /// Softmax over each row's stored blocks: a, layout, rel?, dy? to y, da, drel
    BlocksparseSoftmax(blocksparse::Softmax),
    /// a·bᵀ at the entries of a CSR pattern: a, b, indptr, indices, dvalues? to values, da, db
    CsrSddmm(csr::Sddmm),
    /// A CSR matrix times a dense one: values, b, indptr, indices, dc? to c, dvalues, db
    CsrSpmm(csr::Spmm),
    /// Softmax over each row of a CSR matrix: values, indptr, indices, dy? to y, dvalues
    CsrSoftmax(csr::Softmax),
}

impl Operator {
    pub fn operation(&self) -> &dyn Operation {
        match self {
            Operator::GeluSparse(flags) => flags,
            Operator::SigmaSchedule(flags) => flags,
            Operator::BlocksparseMatmul(flags) => flags,
            Operator::BlocksparseSoftmax(flags) => flags,
            Operator::CsrSddmm(flags) => flags,
            Operator::CsrSpmm(flags) => flags,
            Operator::CsrSoftmax(flags) => flags,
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

/// An optional gradient, which must have the type and shape of the output that it belongs to.
fn read_gradient(inputs: &Inputs, name: &str, dtype: DType, shape: &[usize]) -> Result<Option<HostTensor>> {
    let gradient = inputs.optional_float(name)?;
    gradient.iter().try_for_each(|gradient| gradient.require(name, dtype, shape))?;
    Ok(gradient)
}

/// Uploads an input; an error about its size names it.
fn upload(context: &Context, name: &str, tensor: &HostTensor) -> Result<Tensor> {
    context.upload(tensor).map_err(|error| match error {
        Error::OutOfMemory(cause) => Error::OutOfMemory(format!("tensor `{name}`: {cause}")),
        Error::Unsupported(cause) => Error::Unsupported(format!("tensor `{name}`: {cause}")),
        other => other,
    })
}
