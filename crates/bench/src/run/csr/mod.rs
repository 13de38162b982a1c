//! `csr-sddmm`, `csr-spmm` and `csr-softmax`.

mod operands;

use super::{Operation, Outputs};
use crate::resident::Placed;
use operands::{Sparse, batch_of, sides};
use wgsparse_formats::files::Inputs;
use wgsparse_gpu::{Context, DType, Result, with};
use wgsparse_ops::csr;
use wgsparse_reference::{SparseProduct, SparseSoftmax};

#[derive(clap::Args)]
pub struct Sddmm {}

#[derive(clap::Args)]
pub struct Spmm {}

#[derive(clap::Args)]
pub struct Softmax {}

impl Operation for Sddmm {
    fn input_names(&self) -> &'static [&'static str] {
        &["a", "b", "indptr", "indices", "matrix", "dvalues"]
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
        let sources = [("a", Some(&a)), ("b", Some(&b)), ("dvalues", dvalues.as_ref())];
        let Some(mut context) = context else {
            let product = SparseProduct::sddmm(&sparse.pattern, &a, &b);
            let mut expected = vec![product.result("values")];
            expected.extend(dvalues.iter().flat_map(|dvalues| product.gradients(["da", "db"], dvalues)));
            return sparse.finish(Outputs::evaluate(&expected)?, batch);
        };

        let sddmm = csr::Sddmm::new(context, &config)?;
        let placed = Placed::new(&mut context, specs, &sources)?;
        let [a, b, values] = placed.named(["a", "b", "values"]);
        context.submit(|encoder| sddmm.record(encoder, &csr::SddmmTensors { a, b, values }))?;
        if config.backward {
            let [dvalues, da, db] = placed.named(["dvalues", "da", "db"]);
            let gradients = csr::SddmmGradients { a, b, dvalues, da, db };
            context.submit(|encoder| sddmm.record_backward(encoder, &gradients))?;
        }
        sparse.finish(Outputs::download(context, sddmm.plan(), &placed.outputs())?, batch)
    }
}

impl Operation for Spmm {
    fn input_names(&self) -> &'static [&'static str] {
        &["values", "b", "indptr", "indices", "matrix", "dc"]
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
        let sources = [("values", Some(&values)), ("b", Some(&b)), ("dc", dc.as_ref())];
        let Some(mut context) = context else {
            let product = SparseProduct::spmm(&sparse.pattern, &values, &b);
            let mut expected = vec![product.result("c")];
            expected.extend(dc.iter().flat_map(|dc| product.gradients(["dvalues", "db"], dc)));
            return sparse.finish(Outputs::evaluate(&expected)?, batch);
        };

        let spmm = csr::Spmm::new(context, &config)?;
        let placed = Placed::new(&mut context, specs, &sources)?;
        let [values, b, c] = placed.named(["values", "b", "c"]);
        context.submit(|encoder| spmm.record(encoder, &csr::SpmmTensors { values, b, c }))?;
        if config.backward {
            let [dc, dvalues, db] = placed.named(["dc", "dvalues", "db"]);
            let gradients = csr::SpmmGradients { values, b, dc, dvalues, db };
            context.submit(|encoder| spmm.record_backward(encoder, &gradients))?;
        }
        sparse.finish(Outputs::download(context, spmm.plan(), &placed.outputs())?, batch)
    }
}

impl Operation for Softmax {
    fn input_names(&self) -> &'static [&'static str] {
        &["values", "indptr", "indices", "matrix", "dy"]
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
        let sources = [("values", Some(&values)), ("dy", dy.as_ref())];
        let Some(mut context) = context else {
            let softmax = SparseSoftmax::csr(&sparse.pattern, &values);
            let mut expected = vec![softmax.y()];
            expected.extend(dy.map(|dy| softmax.gradient("dvalues", &dy)));
            return sparse.finish(Outputs::evaluate(&expected)?, batch);
        };

        let softmax = csr::Softmax::new(context, &config)?;
        let placed = Placed::new(&mut context, specs, &sources)?;
        let [values, y] = placed.named(["values", "y"]);
        context.submit(|encoder| softmax.record(encoder, &csr::SoftmaxTensors { values, y }))?;
        if config.backward {
            let [dy, dvalues] = placed.named(["dy", "dvalues"]);
            let gradients = csr::SoftmaxGradients { y, dy, dvalues };
            context.submit(|encoder| softmax.record_backward(encoder, &gradients))?;
        }
        sparse.finish(Outputs::download(context, softmax.plan(), &placed.outputs())?, batch)
    }
}
