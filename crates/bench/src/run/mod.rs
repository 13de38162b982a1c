//! `wgsparse run`: each operator on tensors from files, on the GPU or by its reference.

mod attention;
mod blocksparse;
mod csr;
mod ffn;
mod gelu_sparse;
mod grouped_gemm;
mod moe;
mod sigma_schedule;

use crate::resident::{Memory, Sources};
use wgsparse_formats::files::Inputs;
use wgsparse_gpu::host::shape::Shaped;
use wgsparse_gpu::{Context, Error, HostTensor, Plan, Result, Tensor, TensorSpec};
use wgsparse_reference::Expected;
use wgsparse_reference::swiglu::Block;

/// With D = 0 a block's files are empty at any size, yet each token still meets each neuron.
const MOST_EMPTY_PAIRS: usize = 1 << 18;

/// An operator with its flags.
#[derive(clap::Subcommand)]
pub enum Operator {
    /// One product for each group of rows: a, b, sizes and optional offsets to c
    GroupedGemm(grouped_gemm::Flags),
    /// The sparse GELU gate of Gemma 3n: x [..., 2d] to y [..., d]
    GeluSparse(gelu_sparse::Flags),
    /// The sigma schedule of MiniMax H3, bit for bit
    SigmaSchedule(sigma_schedule::Flags),
    /// c = op(a)·op(b), where one of the three is block-sparse: a, b, layout, dc? to c, da, db
    BlocksparseMatmul(blocksparse::Matmul),
    /// Softmax over each row's stored blocks: a, layout, rel?, dy? to y, da, drel
    BlocksparseSoftmax(blocksparse::Softmax),
    /// a·bᵀ at the entries of a CSR pattern: a, b, matrix or indptr and indices, dvalues? to values, da, db
    CsrSddmm(csr::Sddmm),
    /// A CSR matrix times a dense one: b, matrix or values, indptr and indices, dc? to c, dvalues, db
    CsrSpmm(csr::Spmm),
    /// Softmax over each row of a CSR matrix: matrix or values, indptr and indices, dy? to y, dvalues
    CsrSoftmax(csr::Softmax),
    /// The group-sparse SwiGLU block: x, w_gate, w_up, w_down and optional bias, indices, dy
    SparseFfn(ffn::SparseFlags),
    /// The same block with every neuron active: x, w_gate, w_up, w_down and optional dy
    DenseFfn(ffn::DenseFlags),
    /// A mixture-of-experts layer: x with --model, or with w_gate, w_up, w_down and w_router or indices and weights
    Moe(moe::Flags),
    /// Fused attention under a mask: q, k, v, layout?, lengths?, do? to o, lse, dq, dk, dv
    Attention(attention::Flags),
}

impl Operator {
    pub fn operation(&self) -> &dyn Operation {
        match self {
            Operator::SparseFfn(flags) => flags,
            Operator::DenseFfn(flags) => flags,
            Operator::Moe(flags) => flags,
            Operator::Attention(flags) => flags,
            Operator::GroupedGemm(flags) => flags,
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

    /// Those that are read as f32, whatever the type of the others.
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
    /// How many values of which tensors are not finite, if any are outside those that are `exempt`.
    pub fn describe_non_finite(&self, exempt: &[&str]) -> Option<String> {
        let counts =
            self.tensors.iter().filter(|(name, _)| !exempt.contains(name)).filter_map(|(name, tensor)| {
                let count = tensor.dtype().count_non_finite(&tensor.bytes());
                (count > 0).then(|| format!("{count} of the {} values of `{name}`", tensor.len()))
            });
        counts.reduce(|list, next| format!("{list} and {next}"))
    }

    fn evaluate(expected: &[Expected]) -> Result<Self> {
        let tensors = expected.iter().map(|output| Ok((output.name(), output.evaluate()?)));
        Ok(Self { tensors: tensors.collect::<Result<_>>()?, plan: None })
    }

    fn download(context: &Context, plan: &Plan, tensors: &[(&'static str, &Tensor)]) -> Result<Self> {
        let tensors = tensors.iter().map(|&(name, tensor)| Ok((name, context.download(tensor)?)));
        Ok(Self { tensors: tensors.collect::<Result<_>>()?, plan: Some(plan.clone()) })
    }
}

/// Fails unless each of `sources` is as the first spec of its name describes it.
fn require_specs(specs: &[TensorSpec], sources: &Sources) -> Result<()> {
    sources.iter().try_for_each(|&(name, source)| {
        let spec = specs.iter().find(|spec| spec.name == name);
        source.zip(spec).map_or(Ok(()), |(source, spec)| source.require_spec(spec))
    })
}

/// Uploads an input; an error about its size names it.
fn upload(mut context: &Context, name: &str, tensor: &HostTensor) -> Result<Tensor> {
    context.input(name, tensor)
}

/// The tokens of an FFN or a MoE layer.
fn read_tokens(inputs: &Inputs) -> Result<HostTensor> {
    let x = inputs.float("x")?;
    if x.shape().is_empty() {
        return Err(Error::tensor("x", "expected the shape [..., D], got a scalar"));
    }
    Ok(x)
}

fn check_empty_block(x: &HostTensor, w_gate: &[usize]) -> Result<()> {
    let pairs =
        [x.rows()].iter().chain(w_gate).fold(1usize, |pairs, &size| pairs.saturating_mul(size.max(1)));
    if x.cols() == 0 && pairs > MOST_EMPTY_PAIRS {
        let shapes = format!("the empty shapes {:?} and, of `w_gate`, {w_gate:?} are too large", x.shape());
        let limit = format!("with D = 0, tokens times neurons may be at most {MOST_EMPTY_PAIRS}");
        return Err(Error::tensor("x", format!("{shapes}; {limit}")));
    }
    Ok(())
}

/// The tokens and weights of an FFN.
fn read_block(inputs: &Inputs) -> Result<Block> {
    let (x, w_gate) = (read_tokens(inputs)?, inputs.float("w_gate")?);
    check_empty_block(&x, w_gate.shape())?;
    Ok(Block { x, w_gate, w_up: inputs.float("w_up")?, w_down: inputs.float("w_down")? })
}
