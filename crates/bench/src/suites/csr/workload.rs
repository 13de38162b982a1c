//! One operator on one pattern, with random values.

use super::Op;
use super::source::Source;
use crate::measure::footprint::Footprint;
use crate::measure::suite::{Case, Prepare, Trial, Work};
use crate::suites::seeds;
use wgsparse_gpu::{Context, DType, HostTensor, Plan, Result};
use wgsparse_ops::csr::{
    Pattern, Sddmm, SddmmConfig, SddmmTensors, Softmax, SoftmaxConfig, SoftmaxTensors, Spmm, SpmmConfig,
    SpmmTensors,
};
use wgsparse_reference as reference;
use wgsparse_reference::Expected;

/// Roughly what a pattern, its tables and the reference hold on the host.
const HOST_BYTES_PER_ENTRY: usize = 32;
const HOST_BYTES_PER_LINE: usize = 96;

pub struct Workload {
    op: Op,
    dtype: DType,
    k: usize,
    source: Source,
    /// The rows, the columns and about the entries.
    extent: [usize; 3],
    seed: u32,
}

impl Workload {
    pub fn new(op: Op, dtype: DType, k: usize, source: Source, seed: u32) -> Result<Self> {
        Ok(Self { op, dtype, k, extent: source.extent()?, source, seed })
    }

    /// Those of the inputs, and that of the output.
    fn shapes(&self, entries: usize) -> (Vec<Vec<usize>>, Vec<usize>) {
        let [of_rows, of_columns] = [0, 1].map(|axis| vec![1, self.extent[axis], self.k]);
        let values = vec![1, entries];
        match self.op {
            Op::Sddmm => (vec![of_rows, of_columns], values),
            Op::Spmm => (vec![values, of_columns], of_rows),
            Op::Softmax => (vec![values.clone()], values),
        }
    }

    fn inputs(&self, pattern: &Pattern) -> Result<Vec<HostTensor>> {
        let shapes = self.shapes(pattern.nnz()).0.into_iter().zip(seeds::<2>(self.seed));
        shapes.map(|(shape, seed)| HostTensor::random(self.dtype, &shape, seed, 1.0)).collect()
    }

    fn expected(&self, pattern: &Pattern, inputs: &[HostTensor]) -> Expected {
        match self.op {
            Op::Sddmm => reference::csr::sddmm(pattern, &inputs[0], &inputs[1]),
            Op::Spmm => reference::csr::spmm(pattern, &inputs[0], &inputs[1]),
            Op::Softmax => reference::csr::softmax(pattern, &inputs[0]),
        }
    }
}

impl Case for Workload {
    fn footprint(&self, _: &str) -> Footprint {
        let [rows, cols, entries] = self.extent;
        let (inputs, output) = self.shapes(entries);
        // Only sddmm's reference keeps something for each column.
        let lines = rows + if self.op == Op::Sddmm { cols } else { 0 };
        let tables = Footprint::default()
            .planning(&[entries, HOST_BYTES_PER_ENTRY])
            .planning(&[lines, HOST_BYTES_PER_LINE]);
        inputs.iter().fold(tables, |sum, shape| sum.input(self.dtype, shape)).output(self.dtype, &output)
    }

    fn work(&self, _: &str) -> Work {
        let Ok(pattern) = self.source.pattern() else { return Work::default() };
        let [m, n, k, nnz] = [self.extent[0], self.extent[1], self.k, pattern.nnz()].map(|size| size as f64);
        let (flops, elements, indices) = match self.op {
            Op::Sddmm | Op::Spmm => (Some(2.0 * nnz * k), (m + n) * k + nnz, nnz),
            Op::Softmax => (None, 2.0 * nnz, 0.0),
        };
        Work { flops, bytes: Some(elements * self.dtype.size() as f64 + 4.0 * (indices + m + 1.0)) }
    }

    fn facts(&self) -> Vec<(&'static str, String)> {
        self.source.pattern().map(|pattern| ("entries", pattern.nnz().to_string())).into_iter().collect()
    }

    fn run_reference(&self) -> Result<()> {
        let pattern = self.source.pattern()?;
        self.expected(&pattern, &self.inputs(&pattern)?).evaluate().map(drop)
    }

    fn plan(&self, context: &Context, _: &str) -> Result<Option<Plan>> {
        let (pattern, dtype, k) = (self.source.pattern()?, self.dtype, self.k);
        let plan = match self.op {
            Op::Sddmm => Sddmm::inspect(context, &SddmmConfig::new(dtype, &pattern, k)),
            Op::Spmm => Spmm::inspect(context, &SpmmConfig::new(dtype, &pattern, k)),
            Op::Softmax => Softmax::inspect(context, &SoftmaxConfig::new(dtype, &pattern)),
        };
        plan.map(Some)
    }

    fn load(&self, context: &Context) -> Result<Prepare> {
        let (pattern, &Self { op, dtype, k, .. }) = (self.source.pattern()?, self);
        let sources = self.inputs(&pattern)?;
        let expected = self.expected(&pattern, &sources);
        let inputs = sources.iter().map(|source| context.upload(source)).collect::<Result<Vec<_>>>()?;
        let output = context.zeros(dtype, expected.shape())?;
        Ok(Box::new(move |context, _| {
            let (inputs, output) = (inputs.clone(), output.clone());
            let checked = vec![(output.clone(), expected.clone())];
            Ok(match op {
                Op::Sddmm => {
                    let sddmm = Sddmm::new(context, &SddmmConfig::new(dtype, &pattern, k))?;
                    Trial::new(&sddmm.plan().clone(), checked, move || {
                        sddmm.call(&SddmmTensors { a: &inputs[0], b: &inputs[1], values: &output })
                    })
                }
                Op::Spmm => {
                    let spmm = Spmm::new(context, &SpmmConfig::new(dtype, &pattern, k))?;
                    Trial::new(&spmm.plan().clone(), checked, move || {
                        spmm.call(&SpmmTensors { values: &inputs[0], b: &inputs[1], c: &output })
                    })
                }
                Op::Softmax => {
                    let softmax = Softmax::new(context, &SoftmaxConfig::new(dtype, &pattern))?;
                    Trial::new(&softmax.plan().clone(), checked, move || {
                        softmax.call(&SoftmaxTensors { values: &inputs[0], y: &output })
                    })
                }
            })
        }))
    }
}
