//! `csr-sddmm`, `csr-spmm` and `csr-softmax`.

use super::{Operation, Outputs, require_specs};
use crate::csr::{self, Pattern};
use crate::files::Inputs;
use crate::reference::{SparseProduct, SparseSoftmax};
use crate::resident::Placed;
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
        let dvalues = inputs.optional_float("dvalues")?;
        let config = csr::SddmmConfig {
            batch,
            backward: dvalues.is_some(),
            ..csr::SddmmConfig::new(dtype, &pattern, k)
        };
        let specs = [config.tensors(), config.gradients()].concat();
        let sources = [("a", Some(&a)), ("b", Some(&b)), ("dvalues", dvalues.as_ref())];
        require_specs(&specs, &sources)?;
        let Some(mut context) = context else {
            let product = SparseProduct::sddmm(&pattern, &a, &b);
            let mut expected = vec![product.result("values")];
            expected.extend(dvalues.iter().flat_map(|dvalues| product.gradients(["da", "db"], dvalues)));
            return Outputs::evaluate(&expected);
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
        Outputs::download(context, sddmm.plan(), &placed.outputs())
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
        let dc = inputs.optional_float("dc")?;
        let config =
            csr::SpmmConfig { batch, backward: dc.is_some(), ..csr::SpmmConfig::new(dtype, &pattern, k) };
        let specs = [config.tensors(), config.gradients()].concat();
        let sources = [("values", Some(&values)), ("b", Some(&b)), ("dc", dc.as_ref())];
        require_specs(&specs, &sources)?;
        let Some(mut context) = context else {
            let product = SparseProduct::spmm(&pattern, &values, &b);
            let mut expected = vec![product.result("c")];
            expected.extend(dc.iter().flat_map(|dc| product.gradients(["dvalues", "db"], dc)));
            return Outputs::evaluate(&expected);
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
        Outputs::download(context, spmm.plan(), &placed.outputs())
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
        let (dtype, dy) = (values.dtype(), inputs.optional_float("dy")?);
        let config =
            csr::SoftmaxConfig { batch, backward: dy.is_some(), ..csr::SoftmaxConfig::new(dtype, &pattern) };
        let specs = [config.tensors(), config.gradients()].concat();
        let sources = [("values", Some(&values)), ("dy", dy.as_ref())];
        require_specs(&specs, &sources)?;
        let Some(mut context) = context else {
            let softmax = SparseSoftmax::csr(&pattern, &values);
            let mut expected = vec![softmax.y()];
            expected.extend(dy.map(|dy| softmax.gradient("dvalues", &dy)));
            return Outputs::evaluate(&expected);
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
        Outputs::download(context, softmax.plan(), &placed.outputs())
    }
}
