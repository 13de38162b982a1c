//! The pattern of a CSR run, and the shapes that its tensors may have in files.

use std::sync::Arc;
use wgsparse_formats::files::SparseMatrix;
use wgsparse_gpu::host::memory::zeroed_bytes;
use wgsparse_gpu::host::shape::{Shaped, byte_count};
use wgsparse_gpu::{DType, Error, HostTensor, Result, TensorSpec};
use wgsparse_ops::csr::Pattern;
use wgsparse_reference::Source;

use crate::run::{Inputs, Job, Kind};

/// The pattern, and the matrix file that gave it, if one did.
pub struct Sparse<'a> {
    inputs: &'a dyn Inputs,
    matrix: Option<SparseMatrix>,
    pub pattern: Pattern,
}

impl<'a> Sparse<'a> {
    /// `cols` counts only without a matrix file.
    pub fn read(inputs: &'a dyn Inputs, cols: usize) -> Result<Self> {
        let matrix = inputs.files().map_or(Ok(None), |files| files.matrix())?;
        let pattern = match &matrix {
            Some(matrix) => matrix.pattern.clone(),
            None => inputs.pattern(cols)?,
        };
        Ok(Self { inputs, matrix, pattern })
    }

    /// The matrix file, unless the values are given apart from it.
    fn matrix_with_values(&self) -> Result<Option<&SparseMatrix>> {
        match self.matrix.as_ref().zip(self.inputs.files()) {
            Some((matrix, files)) if !files.overrides_values()? => Ok(Some(matrix)),
            _ => Ok(None),
        }
    }

    /// To SciPy the repeats in a CSR file are one entry, which changes a softmax of the file's values.
    pub fn with_repeats_summed(self) -> Result<Self> {
        let summed = self.matrix_with_values()?.map_or(Ok(None), SparseMatrix::with_repeats_summed)?;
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
    pub fn values(&self, dtype: DType) -> Result<Source> {
        match self.matrix_with_values()? {
            Some(matrix) => matrix.values_as("values", dtype).map(Source::Tensor),
            None => self.inputs.required("values", self.entries("values", dtype)?),
        }
    }

    pub fn entries(&self, name: &str, dtype: DType) -> Result<Option<Source>> {
        let Some(files) = self.inputs.files() else { return self.inputs.optional(name, Kind::Float) };
        Ok(files.entries(name, &self.pattern, self.matrix.as_ref(), dtype)?.map(Source::Tensor))
    }

    /// Checks a tensor against the first spec of its name. One that lacks the batch dimension is repeated along it.
    pub fn fit(&self, specs: &[TensorSpec], name: &str, source: Source) -> Result<Source> {
        let TensorSpec { dtype, shape, .. } =
            specs.iter().find(|spec| spec.name == name).expect("a tensor that was read has a spec");
        let is_shared = source.shape().len() < shape.len();
        source
            .require(name, *dtype, &shape[usize::from(is_shared)..])
            .map_err(|error| self.matrix.iter().fold(error, Error::because))?;
        let Some(tensor) = source.tensor().filter(|_| is_shared && shape[0] != 1) else {
            return source.view_as(shape);
        };
        let (one, mut all) = (tensor.bytes(), zeroed_bytes(byte_count(*dtype, shape)?)?);
        all.chunks_exact_mut(one.len().max(1)).for_each(|copy| copy.copy_from_slice(&one));
        HostTensor::from_bytes(*dtype, shape, all).map(Source::Tensor)
    }

    /// The outputs lack the batch dimension if no input had it, and gain the lists that order a matrix file's entries.
    pub fn finish(self, mut job: Job, batch: Option<usize>) -> Job {
        job.is_unbatched = batch.is_none();
        if self.matrix.is_some() {
            let pattern = self.pattern;
            job.finish = Some(Arc::new(move |outputs| {
                let rows = &pattern.sparsity.by_row;
                for (name, list) in [("indptr", &rows.starts), ("indices", &rows.indices)] {
                    outputs.push((name, HostTensor::from_i32(&[list.len()], bytemuck::cast_slice(list))?));
                }
                Ok(())
            }));
        }
        job
    }
}

/// The rows and columns of a dense tensor; `form` names them.
pub fn sides(name: &str, tensor: &Source, form: &str) -> Result<[usize; 2]> {
    match *tensor.shape() {
        [rows, cols] | [_, rows, cols] => Ok([rows, cols]),
        ref shape => {
            Err(Error::tensor(name, format!("expected the shape [Z, {form}] or [{form}], got {shape:?}")))
        }
    }
}

/// Z, from the first of the dense tensors and then of those by entry that has it.
pub fn batch_of(dense: &[Option<&Source>], entries: &[Option<&Source>]) -> Option<usize> {
    let first = |tensors: &[Option<&Source>], rank| {
        tensors.iter().flatten().find(|tensor| tensor.shape().len() == rank).map(|tensor| tensor.shape()[0])
    };
    first(dense, 3).or(first(entries, 2))
}
