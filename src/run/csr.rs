//! `csr-sddmm`, `csr-spmm` and `csr-softmax`.

use super::{Operation, Outputs, read_gradient, upload};
use crate::csr::{self, Pattern};
use crate::files::Inputs;
use crate::reference::{SparseProduct, SparseSoftmax};
use crate::shape::Shaped;
use crate::{Context, Error, HostTensor, Result};

#[derive(clap::Args)]
pub struct Sddmm {}

#[derive(clap::Args)]
pub struct Spmm {}

#[derive(clap::Args)]
pub struct Softmax {}

fn index_list(name: &str, tensor: &HostTensor, form: &str) -> Result<Vec<i32>> {
    tensor.dims::<1>(name, form)?;
    Ok(tensor.to_i32())
}

fn read_pattern(inputs: &Inputs, cols: usize) -> Result<Pattern> {
    let indptr = index_list("indptr", &inputs.index("indptr")?, "[M + 1]")?;
    Pattern::new(cols, &indptr, &index_list("indices", &inputs.index("indices")?, "[nnz]")?)
}

impl Operation for Sddmm {
    fn input_names(&self) -> &'static [&'static str] {
        &["a", "b", "indptr", "indices", "dvalues"]
    }

    fn run(&self, inputs: &Inputs, context: Option<&Context>) -> Result<Outputs> {
        let (a, b) = (inputs.float("a")?, inputs.float("b")?);
        let ([batch, m, k], [_, n, _]) = (a.dims("a", "[Z, M, K]")?, b.dims("b", "[Z, N, K]")?);
        let (dtype, pattern) = (a.dtype(), read_pattern(inputs, n)?);
        if pattern.shape()[0] != m {
            let problem = format!("describes {} rows, but `a` has {m}", pattern.shape()[0]);
            return Err(Error::tensor("indptr", problem));
        }
        b.require("b", dtype, &[batch, n, k])?;
        let dvalues = read_gradient(inputs, "dvalues", dtype, &[batch, pattern.nnz()])?;
        let Some(context) = context else {
            let product = SparseProduct::sddmm(&pattern, &a, &b);
            let mut expected = vec![product.result("values")];
            expected.extend(dvalues.iter().flat_map(|dvalues| product.gradients(["da", "db"], dvalues)));
            return Outputs::evaluate(&expected);
        };

        let config = csr::SddmmConfig {
            batch,
            backward: dvalues.is_some(),
            ..csr::SddmmConfig::new(dtype, &pattern, k)
        };
        let sddmm = csr::Sddmm::new(context, &config)?;
        let (a, b) = (&upload(context, "a", &a)?, &upload(context, "b", &b)?);
        let values = &context.zeros(dtype, &[batch, pattern.nnz()])?;
        context.submit(|encoder| sddmm.record(encoder, &csr::SddmmTensors { a, b, values }))?;
        let Some(dvalues) = dvalues else {
            return Outputs::download(context, sddmm.plan(), &[("values", values)]);
        };
        let dvalues = &upload(context, "dvalues", &dvalues)?;
        let (da, db) = (&context.zeros(dtype, a.shape())?, &context.zeros(dtype, b.shape())?);
        context.submit(|encoder| {
            sddmm.record_backward(encoder, &csr::SddmmGradients { a, b, dvalues, da, db })
        })?;
        Outputs::download(context, sddmm.plan(), &[("values", values), ("da", da), ("db", db)])
    }
}

impl Operation for Spmm {
    fn input_names(&self) -> &'static [&'static str] {
        &["values", "b", "indptr", "indices", "dc"]
    }

    fn run(&self, inputs: &Inputs, context: Option<&Context>) -> Result<Outputs> {
        let (values, b) = (inputs.float("values")?, inputs.float("b")?);
        let [batch, n, k] = b.dims("b", "[Z, N, K]")?;
        let (dtype, pattern) = (b.dtype(), read_pattern(inputs, n)?);
        values.require("values", dtype, &[batch, pattern.nnz()])?;
        let c_shape = [batch, pattern.shape()[0], k];
        let dc = read_gradient(inputs, "dc", dtype, &c_shape)?;
        let Some(context) = context else {
            let product = SparseProduct::spmm(&pattern, &values, &b);
            let mut expected = vec![product.result("c")];
            expected.extend(dc.iter().flat_map(|dc| product.gradients(["dvalues", "db"], dc)));
            return Outputs::evaluate(&expected);
        };

        let config =
            csr::SpmmConfig { batch, backward: dc.is_some(), ..csr::SpmmConfig::new(dtype, &pattern, k) };
        let spmm = csr::Spmm::new(context, &config)?;
        let (values, b) = (&upload(context, "values", &values)?, &upload(context, "b", &b)?);
        let c = &context.zeros(dtype, &c_shape)?;
        context.submit(|encoder| spmm.record(encoder, &csr::SpmmTensors { values, b, c }))?;
        let Some(dc) = dc else {
            return Outputs::download(context, spmm.plan(), &[("c", c)]);
        };
        let dc = &upload(context, "dc", &dc)?;
        let (dvalues, db) = (&context.zeros(dtype, values.shape())?, &context.zeros(dtype, b.shape())?);
        context.submit(|encoder| {
            spmm.record_backward(encoder, &csr::SpmmGradients { values, b, dc, dvalues, db })
        })?;
        Outputs::download(context, spmm.plan(), &[("c", c), ("dvalues", dvalues), ("db", db)])
    }
}

impl Operation for Softmax {
    fn input_names(&self) -> &'static [&'static str] {
        &["values", "indptr", "indices", "dy"]
    }

    fn run(&self, inputs: &Inputs, context: Option<&Context>) -> Result<Outputs> {
        let values = inputs.float("values")?;
        let [batch, _] = values.dims("values", "[Z, nnz]")?;
        // No tensor gives N, and the columns do not enter the result.
        let pattern = read_pattern(inputs, i32::MAX as usize)?;
        let (dtype, shape) = (values.dtype(), [batch, pattern.nnz()]);
        values.require("values", dtype, &shape)?;
        let dy = read_gradient(inputs, "dy", dtype, &shape)?;
        let Some(context) = context else {
            let softmax = SparseSoftmax::csr(&pattern, &values);
            let mut expected = vec![softmax.y()];
            expected.extend(dy.map(|dy| softmax.gradient("dvalues", &dy)));
            return Outputs::evaluate(&expected);
        };

        let config =
            csr::SoftmaxConfig { batch, backward: dy.is_some(), ..csr::SoftmaxConfig::new(dtype, &pattern) };
        let softmax = csr::Softmax::new(context, &config)?;
        let (values, y) = (&upload(context, "values", &values)?, &context.zeros(dtype, &shape)?);
        context.submit(|encoder| softmax.record(encoder, &csr::SoftmaxTensors { values, y }))?;
        let Some(dy) = dy else {
            return Outputs::download(context, softmax.plan(), &[("y", y)]);
        };
        let (dy, dvalues) = (&upload(context, "dy", &dy)?, &context.zeros(dtype, &shape)?);
        context
            .submit(|encoder| softmax.record_backward(encoder, &csr::SoftmaxGradients { y, dy, dvalues }))?;
        Outputs::download(context, softmax.plan(), &[("y", y), ("dvalues", dvalues)])
    }
}
