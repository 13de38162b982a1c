//! The pattern of a CSR run, and the shapes that its tensors may have in files.

use wgsparse_formats::files::{Inputs, SparseMatrix};
use wgsparse_gpu::host::memory::zeroed_bytes;
use wgsparse_gpu::host::shape::{Shaped, byte_count};
use wgsparse_gpu::{DType, Error, HostTensor, Result, TensorSpec};
use wgsparse_ops::csr::Pattern;

use crate::run::Outputs;

/// The pattern, and the matrix file that gave it, if one did.
pub struct Sparse<'a> {
    inputs: &'a Inputs,
    matrix: Option<SparseMatrix>,
    pub pattern: Pattern,
}

impl<'a> Sparse<'a> {
    /// `cols` counts only without a matrix file.
    pub fn read(inputs: &'a Inputs, cols: usize) -> Result<Self> {
        let list = |name, form| -> Result<Vec<i32>> {
            let tensor = inputs.index(name)?;
            tensor.dims::<1>(name, form).map(|_| tensor.to_i32())
        };
        let matrix = inputs.matrix()?;
        let pattern = match &matrix {
            Some(matrix) => matrix.pattern.clone(),
            None => Pattern::new(cols, &list("indptr", "[M + 1]")?, &list("indices", "[nnz]")?)?,
        };
        Ok(Self { inputs, matrix, pattern })
    }

    /// To SciPy the repeats in a CSR file are one entry, which changes a softmax of the file's values.
    pub fn with_repeats_summed(self) -> Result<Self> {
        let summed = match &self.matrix {
            Some(matrix) if !self.inputs.overrides_values()? => matrix.with_repeats_summed()?,
            _ => None,
        };
        Ok(match summed {
            Some(matrix) => Self { pattern: matrix.pattern.clone(), matrix: Some(matrix), ..self },
            None => self,
        })
    }

    /// Without a matrix file, nothing else says which of `a` and the pattern is off.
    pub fn require_rows_of_a(&self, rows: usize) -> Result<()> {
        match self.pattern.shape()[0] {
            own if own != rows && self.matrix.is_none() => {
                Err(Error::tensor("indptr", format!("describes {own} rows, but `a` has {rows}")))
            }
            _ => Ok(()),
        }
    }

    /// A matrix file's are rounded to `dtype`.
    pub fn values(&self, dtype: DType) -> Result<HostTensor> {
        match &self.matrix {
            Some(matrix) if !self.inputs.overrides_values()? => matrix.values_as("values", dtype),
            _ => self.inputs.required("values", self.entries("values", dtype)?),
        }
    }

    pub fn entries(&self, name: &str, dtype: DType) -> Result<Option<HostTensor>> {
        self.inputs.entries(name, &self.pattern, self.matrix.as_ref(), dtype)
    }

    /// Checks a tensor against the first spec of its name. One that lacks the batch dimension is repeated along it.
    pub fn fit(&self, specs: &[TensorSpec], name: &str, tensor: HostTensor) -> Result<HostTensor> {
        let TensorSpec { dtype, shape, .. } =
            specs.iter().find(|spec| spec.name == name).expect("a tensor that was read has a spec");
        let is_shared = tensor.shape().len() < shape.len();
        tensor
            .require(name, *dtype, &shape[usize::from(is_shared)..])
            .map_err(|error| self.matrix.iter().fold(error, Error::because))?;
        if !is_shared || shape[0] == 1 {
            return Ok(tensor.reshaped(shape));
        }
        let (one, mut all) = (tensor.bytes(), zeroed_bytes(byte_count(*dtype, shape)?)?);
        all.chunks_exact_mut(one.len().max(1)).for_each(|copy| copy.copy_from_slice(&one));
        HostTensor::from_bytes(*dtype, shape, all)
    }

    /// Drops the batch dimension if no input had it, and adds the lists that order a matrix file's entries.
    pub fn finish(&self, mut outputs: Outputs, batch: Option<usize>) -> Result<Outputs> {
        if batch.is_none() {
            outputs
                .tensors
                .iter_mut()
                .for_each(|(_, tensor)| *tensor = tensor.reshaped(&tensor.shape()[1..]));
        }
        if self.matrix.is_some() {
            let rows = &self.pattern.sparsity.by_row;
            for (name, list) in [("indptr", &rows.starts), ("indices", &rows.indices)] {
                outputs
                    .tensors
                    .push((name, HostTensor::from_i32(&[list.len()], bytemuck::cast_slice(list))?));
            }
        }
        Ok(outputs)
    }
}

/// The rows and columns of a dense tensor; `form` names them.
pub fn sides(name: &str, tensor: &HostTensor, form: &str) -> Result<[usize; 2]> {
    match *tensor.shape() {
        [rows, cols] | [_, rows, cols] => Ok([rows, cols]),
        ref shape => {
            Err(Error::tensor(name, format!("expected the shape [Z, {form}] or [{form}], got {shape:?}")))
        }
    }
}

/// Z, from the first of the dense tensors and then of those by entry that has it.
pub fn batch_of(dense: &[Option<&HostTensor>], entries: &[Option<&HostTensor>]) -> Option<usize> {
    let first = |tensors: &[Option<&HostTensor>], rank| {
        tensors.iter().flatten().find(|tensor| tensor.shape().len() == rank).map(|tensor| tensor.shape()[0])
    };
    first(dense, 3).or(first(entries, 2))
}
