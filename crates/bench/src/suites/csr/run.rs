//! `csr-sddmm`, `csr-spmm` and `csr-softmax`.

use wgsparse_formats::files::Inputs;
use wgsparse_gpu::{Context, DType, Result, with};
use wgsparse_ops::csr;
use wgsparse_reference::{Sources, SparseProduct, SparseSoftmax, WithGradients};

use super::operands::{Sparse, batch_of, sides};
use crate::run::{Command, Job, Lookalike, Operation, Outputs};

pub const COMMANDS: &[Command] = &[
    Command::of::<Sddmm>("csr-sddmm"),
    Command::of::<Spmm>("csr-spmm"),
    Command::of::<Softmax>("csr-softmax"),
];

/// Without them, a matrix file gives its own.
const VALUES: Lookalike = Lookalike::Optional("values", &["vals"]);

/// a·bᵀ at the entries of a CSR pattern: a, b, matrix or indptr and indices, dvalues? to values, da, db
#[derive(clap::Args)]
struct Sddmm {}

/// A CSR matrix times a dense one: b, matrix or values, indptr and indices, dc? to c, dvalues, db
#[derive(clap::Args)]
struct Spmm {}

/// Softmax over each row of a CSR matrix: matrix or values, indptr and indices, dy? to y, dvalues
#[derive(clap::Args)]
struct Softmax {}

impl Operation for Sddmm {
    fn input_names(&self) -> &'static [&'static str] {
        &["a", "b", "indptr", "indices", "matrix", "dvalues"]
    }

    fn lookalikes(&self) -> &'static [Lookalike] {
        &[Lookalike::Gradient("dvalues")]
    }

    fn run(&self, inputs: &Inputs, context: Option<&Context>) -> Result<Outputs> {
        let (a, b) = (inputs.float("a")?, inputs.float("b")?);
        let ([m, k], [n, _]) = (sides("a", &a, "M, K")?, sides("b", &b, "N, K")?);
        let (dtype, sparse) = (a.dtype(), Sparse::read(inputs, n)?);
        sparse.require_rows_of_a(m)?;
        let dvalues = sparse.entries("dvalues", dtype)?;
        let batch = batch_of(&[Some(&a), Some(&b)], &[dvalues.as_ref()]);
        let config = with!(
            csr::SddmmConfig::new(dtype, &sparse.pattern, k),
            batch = batch.unwrap_or(1),
            backward = dvalues.is_some()
        );
        let specs = [config.tensors(), config.gradients()].concat();
        let (a, b) = (sparse.fit(&specs, "a", a)?, sparse.fit(&specs, "b", b)?);
        let dvalues = dvalues.map(|dvalues| sparse.fit(&specs, "dvalues", dvalues)).transpose()?;
        let sources = Sources::new().with("a", &a).with("b", &b).with("dvalues", dvalues.as_ref());
        let outputs = Job::<WithGradients<csr::SddmmKernels>>::new(&config, sources)?.run(context, || {
            let product = SparseProduct::sddmm(&sparse.pattern, &a, &b);
            let mut expected = vec![product.result("values")];
            expected.extend(dvalues.iter().flat_map(|dvalues| product.gradients(["da", "db"], dvalues)));
            Outputs::evaluate(&expected)
        });
        sparse.finish(outputs?, batch)
    }
}

impl Operation for Spmm {
    fn input_names(&self) -> &'static [&'static str] {
        &["values", "b", "indptr", "indices", "matrix", "dc"]
    }

    fn lookalikes(&self) -> &'static [Lookalike] {
        &[Lookalike::Gradient("dc"), VALUES]
    }

    fn run(&self, inputs: &Inputs, context: Option<&Context>) -> Result<Outputs> {
        let b = inputs.float("b")?;
        let [n, k] = sides("b", &b, "N, K")?;
        let (dtype, sparse) = (b.dtype(), Sparse::read(inputs, n)?);
        let (values, dc) = (sparse.values(dtype)?, inputs.optional_float("dc")?);
        let batch = batch_of(&[Some(&b), dc.as_ref()], &[Some(&values)]);
        let config = with!(
            csr::SpmmConfig::new(dtype, &sparse.pattern, k),
            batch = batch.unwrap_or(1),
            backward = dc.is_some()
        );
        let specs = [config.tensors(), config.gradients()].concat();
        let (values, b) = (sparse.fit(&specs, "values", values)?, sparse.fit(&specs, "b", b)?);
        let dc = dc.map(|dc| sparse.fit(&specs, "dc", dc)).transpose()?;
        let sources = Sources::new().with("values", &values).with("b", &b).with("dc", dc.as_ref());
        let outputs = Job::<WithGradients<csr::SpmmKernels>>::new(&config, sources)?.run(context, || {
            let product = SparseProduct::spmm(&sparse.pattern, &values, &b);
            let mut expected = vec![product.result("c")];
            expected.extend(dc.iter().flat_map(|dc| product.gradients(["dvalues", "db"], dc)));
            Outputs::evaluate(&expected)
        });
        sparse.finish(outputs?, batch)
    }
}

impl Operation for Softmax {
    fn input_names(&self) -> &'static [&'static str] {
        &["values", "indptr", "indices", "matrix", "dy"]
    }

    fn lookalikes(&self) -> &'static [Lookalike] {
        &[Lookalike::Gradient("dy"), VALUES]
    }

    fn run(&self, inputs: &Inputs, context: Option<&Context>) -> Result<Outputs> {
        let dtype = inputs.float_type(["values", "dy"].into_iter())?.unwrap_or(DType::F32);
        // No tensor gives N, and the columns do not enter the result.
        let sparse = Sparse::read(inputs, i32::MAX as usize)?.with_repeats_summed()?;
        let (values, dy) = (sparse.values(dtype)?, sparse.entries("dy", dtype)?);
        let batch = batch_of(&[], &[Some(&values), dy.as_ref()]);
        let config = with!(
            csr::SoftmaxConfig::new(dtype, &sparse.pattern),
            batch = batch.unwrap_or(1),
            backward = dy.is_some()
        );
        let specs = [config.tensors(), config.gradients()].concat();
        let values = sparse.fit(&specs, "values", values)?;
        let dy = dy.map(|dy| sparse.fit(&specs, "dy", dy)).transpose()?;
        let sources = Sources::new().with("values", &values).with("dy", dy.as_ref());
        let job = Job::<WithGradients<csr::SoftmaxKernels>>::new(&config, sources)?;
        let outputs = job.run_softmax(&with!(config.clone(), dtype = DType::F32), context, || {
            let softmax = SparseSoftmax::csr(&sparse.pattern, &values);
            let mut expected = vec![softmax.y()];
            expected.extend(dy.map(|dy| softmax.gradient("dvalues", &dy)));
            Outputs::evaluate(&expected)
        });
        sparse.finish(outputs?, batch)
    }
}
