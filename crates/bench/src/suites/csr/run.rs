//! `csr-sddmm`, `csr-spmm` and `csr-softmax`.

use wgsparse_gpu::{DType, Result, with};
use wgsparse_ops::csr;
use wgsparse_reference::{Sources, SparseProduct, SparseSoftmax, WithGradients};

use super::operands::{Sparse, batch_of, sides};
use crate::run::{Command, Described, Inputs, Job, Kind, Lookalike, Operation};

pub const COMMANDS: &[Command] = &[
    Command::of::<Sddmm>(
        "csr-sddmm",
        &[MATRIX, ("a", "[Z, M, K] or [M, K]"), DENSE_B, ("dvalues?", "like values"), INDPTR, INDICES],
        &[("values", "[Z, nnz] or [nnz]"), ("da?", "like a"), ("db?", "like b")],
    ),
    Command::of::<Spmm>(
        "csr-spmm",
        &[MATRIX, DENSE_B, ("dc?", "like c"), OWN_VALUES, INDPTR, INDICES],
        &[("c", "[Z, M, K] or [M, K]"), ("dvalues?", "like values"), ("db?", "like b")],
    ),
    Command::of::<Softmax>(
        "csr-softmax",
        &[MATRIX, ("dy?", "like y"), OWN_VALUES, INDPTR, INDICES],
        &[("y", "[Z, nnz] or [nnz]"), ("dvalues?", "like values")],
    ),
];

const MATRIX: Described = ("matrix?", "a sparse matrix of M × N with nnz entries");
const DENSE_B: Described = ("b", "[Z, N, K] or [N, K]");
const OWN_VALUES: Described = ("values?", "[Z, nnz] or [nnz], in place of the matrix's own");
const INDPTR: Described = ("indptr?", "[M + 1], where there is no matrix");
const INDICES: Described = ("indices?", "[nnz], where there is no matrix");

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
    fn lookalikes(&self) -> &'static [Lookalike] {
        &[Lookalike::Gradient("dvalues")]
    }

    fn job(&self, inputs: &dyn Inputs) -> Result<Job> {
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
        let sources = Sources::new().with_source("a", a).with_source("b", b).with_source("dvalues", dvalues);
        let job = Job::new::<WithGradients<csr::SddmmKernels>>(&config, sources, |config, sources| {
            let product = SparseProduct::sddmm(&config.pattern, sources.tensor("a")?, sources.tensor("b")?);
            Ok(product.outputs(["values", "da", "db"], sources.optional("dvalues")))
        });
        Ok(sparse.finish(job?, batch))
    }
}

impl Operation for Spmm {
    fn lookalikes(&self) -> &'static [Lookalike] {
        &[Lookalike::Gradient("dc"), VALUES]
    }

    fn job(&self, inputs: &dyn Inputs) -> Result<Job> {
        let b = inputs.float("b")?;
        let [n, k] = sides("b", &b, "N, K")?;
        let (dtype, sparse) = (b.dtype(), Sparse::read(inputs, n)?);
        let (values, dc) = (sparse.values(dtype)?, inputs.optional("dc", Kind::Float)?);
        let batch = batch_of(&[Some(&b), dc.as_ref()], &[Some(&values)]);
        let config = with!(
            csr::SpmmConfig::new(dtype, &sparse.pattern, k),
            batch = batch.unwrap_or(1),
            backward = dc.is_some()
        );
        let specs = [config.tensors(), config.gradients()].concat();
        let (values, b) = (sparse.fit(&specs, "values", values)?, sparse.fit(&specs, "b", b)?);
        let dc = dc.map(|dc| sparse.fit(&specs, "dc", dc)).transpose()?;
        let sources = Sources::new().with_source("values", values).with_source("b", b).with_source("dc", dc);
        let job = Job::new::<WithGradients<csr::SpmmKernels>>(&config, sources, |config, sources| {
            let product =
                SparseProduct::spmm(&config.pattern, sources.tensor("values")?, sources.tensor("b")?);
            Ok(product.outputs(["c", "dvalues", "db"], sources.optional("dc")))
        });
        Ok(sparse.finish(job?, batch))
    }
}

impl Operation for Softmax {
    fn lookalikes(&self) -> &'static [Lookalike] {
        &[Lookalike::Gradient("dy"), VALUES]
    }

    fn job(&self, inputs: &dyn Inputs) -> Result<Job> {
        let dtype = match inputs.files() {
            Some(files) => files.float_type(["values", "dy"].into_iter())?.unwrap_or(DType::F32),
            None => inputs.float("values")?.dtype(),
        };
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
        let sources = Sources::new().with_source("values", values).with_source("dy", dy);
        type Kernels = WithGradients<csr::SoftmaxKernels>;
        let job = Job::new::<Kernels>(&config, sources, |config, sources| {
            let softmax = SparseSoftmax::csr(&config.pattern, sources.tensor("values")?);
            let gradient = sources.optional("dy").map(|dy| softmax.gradient("dvalues", dy));
            Ok([softmax.y()].into_iter().chain(gradient).collect())
        });
        Ok(sparse.finish(job?.of_softmax::<Kernels>(with!(config, dtype = DType::F32)), batch))
    }
}
