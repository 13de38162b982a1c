//! One operator on one pattern, with random values.

use std::sync::Arc;
use wgsparse_gpu::{Context, DType, HostTensor, Plan, Result};
use wgsparse_ops::csr::{
    Pattern, SddmmConfig, SddmmKernels, SoftmaxConfig, SoftmaxKernels, SpmmConfig, SpmmKernels,
};
use wgsparse_reference as reference;
use wgsparse_reference::{Expected, Sources};

use super::Op;
use super::source::Source;
use crate::measure::footprint::Footprint;
use crate::measure::subject::{Subject, subject};
use crate::measure::suite::{Case, Prepare, Work};
use crate::suites::seeds;
use crate::suites::values::{Role, Values};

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
    values: Values,
    seed: u32,
}

impl Workload {
    pub fn new(op: Op, dtype: DType, k: usize, source: Source, values: Values, seed: u32) -> Result<Self> {
        Ok(Self { op, dtype, k, extent: source.extent()?, source, values, seed })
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
        let input = |(place, (shape, seed)): (usize, (Vec<usize>, u32))| {
            let tensor = self.values.tensor(Role::OPERANDS[place], self.dtype, &shape, seed, 1.0)?;
            // `b` has a row for each column of the pattern, and sddmm's `a` one for each row.
            let is_dense = place == 1 || self.op == Op::Sddmm;
            self.values
                .spoil(tensor, |row, _| is_dense && pattern.sparsity.lines(place == 1).span(row).is_empty())
        };
        shapes.enumerate().map(input).collect()
    }

    /// The operator, and the names of its inputs.
    fn subject(&self, pattern: &Pattern) -> (Arc<dyn Subject>, &'static [&'static str]) {
        let &Self { dtype, k, .. } = self;
        match self.op {
            Op::Sddmm => (subject::<SddmmKernels>(SddmmConfig::new(dtype, pattern, k)), &["a", "b"]),
            Op::Spmm => (subject::<SpmmKernels>(SpmmConfig::new(dtype, pattern, k)), &["values", "b"]),
            Op::Softmax => (subject::<SoftmaxKernels>(SoftmaxConfig::new(dtype, pattern)), &["values"]),
        }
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
        self.subject(&self.source.pattern()?).0.inspect(context).map(Some)
    }

    fn load(&self, context: &Context) -> Result<Prepare> {
        let pattern = self.source.pattern()?;
        let ((subject, names), inputs) = (self.subject(&pattern), self.inputs(&pattern)?);
        let sources =
            names.iter().zip(&inputs).fold(Sources::new(), |all, (name, input)| all.with(name, input));
        subject.load(context, &sources, vec![self.expected(&pattern, &inputs)])
    }
}
