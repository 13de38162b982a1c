//! One workload, as each of the three variants computes it.

use std::sync::Arc;
use std::sync::OnceLock;
use wgsparse_gpu::host::memory::with_room;
use wgsparse_gpu::{Context, DType, Error, HostTensor, Result, with};
use wgsparse_ops::blocksparse::{Layout, MatmulConfig, Mode, SoftmaxConfig};
use wgsparse_ops::csr::Pattern;
use wgsparse_ops::{blocksparse, csr, dense};
use wgsparse_reference as reference;
use wgsparse_reference::{Expected, Sources, SparseProduct, SparseSoftmax, tile_edges};

use super::Op;
use crate::measure::subject::{Subject, subject};
use crate::measure::suite::{Prepare, Work};
use crate::suites::seeds;
use crate::suites::values::{Role, Values};

/// About how many entries of a CSR product, or rows of a block-sparse one, a sampled check takes.
const SAMPLED: usize = 1 << 12;

#[derive(Clone)]
pub(super) struct Workload {
    op: Op,
    dtype: DType,
    size: usize,
    pub layout: Layout,
    /// The operands as the block-sparse operator takes them. The softmax has no use for `b`.
    a: HostTensor,
    b: HostTensor,
}

/// A variant's inputs, and its true result.
type Problem = (Sources, Expected);

impl Workload {
    pub fn new(op: Op, dtype: DType, layout: Layout, values: Values, seed: u32) -> Result<Self> {
        let operand = |place: usize, sparse: bool| {
            let shape = if sparse { layout.sparse_shape(1) } else { layout.dense_shape(1) };
            values.tensor(Role::OPERANDS[place], dtype, &shape, seeds::<2>(seed)[place], 1.0)
        };
        let (a, b) = (operand(0, matches!(op, Op::Dsd | Op::Softmax))?, operand(1, op == Op::Dds)?);
        let is_empty = |of_columns, line: usize| {
            layout.sparsity.lines(of_columns).span(line / layout.block()).is_empty()
        };
        let a = values.spoil(a, |row, col| {
            op == Op::Sdd && is_empty(false, row) || op == Op::Dds && is_empty(false, col)
        })?;
        let b = values.spoil(b, |row, col| {
            op == Op::Sdd && is_empty(true, col) || op == Op::Dsd && is_empty(true, row)
        })?;
        Ok(Self { op, dtype, size: layout.sparsity.extent()[0], layout, a, b })
    }

    pub fn work(&self) -> Work {
        let (sparsity, block, size) = (&self.layout.sparsity, self.layout.block() as f64, self.size as f64);
        let stored = sparsity.stored() as f64 * block * block;
        // Only the dense strips that meet a stored block must be read.
        let strips = |transposed| sparsity.lines(transposed).occupied() as f64 * block * size;
        let elements = match self.op {
            Op::Sdd => strips(false) + strips(true) + stored,
            Op::Dsd => stored + strips(true) + size * size,
            Op::Dds => strips(false) + stored + size * size,
            Op::Softmax => 2.0 * stored,
        };
        let flops = (self.op != Op::Softmax).then_some(2.0 * stored * size);
        Work { flops, bytes: Some(elements * self.dtype.size() as f64) }
    }

    pub fn subject(&self, variant: &str) -> Result<Arc<dyn Subject>> {
        let (dtype, size) = (self.dtype, self.size);
        let softmax = |layout| subject::<blocksparse::SoftmaxKernels>(SoftmaxConfig::new(dtype, layout));
        Ok(match (variant, self.matmul_config()) {
            ("dense", Some(_)) => subject::<dense::DenseKernels>(with!(
                dense::Config::new(dtype, size, size, size),
                batch = vec![1, 1]
            )),
            ("dense", None) => softmax(&Layout::single_block(size)?),
            ("csr", _) => self.csr_subject(&self.fine_pattern(self.op == Op::Dds)?.0),
            (_, Some(config)) => subject::<blocksparse::MatmulKernels>(config),
            (_, None) => softmax(&self.layout),
        })
    }

    fn csr_subject(&self, pattern: &Pattern) -> Arc<dyn Subject> {
        let (dtype, size) = (self.dtype, self.size);
        match self.op {
            Op::Sdd => subject::<csr::SddmmKernels>(csr::SddmmConfig::new(dtype, pattern, size)),
            Op::Dsd | Op::Dds => subject::<csr::SpmmKernels>(csr::SpmmConfig::new(dtype, pattern, size)),
            Op::Softmax => subject::<csr::SoftmaxKernels>(csr::SoftmaxConfig::new(dtype, pattern)),
        }
    }

    pub fn load(&self, context: &Context) -> Prepare {
        // Each variant stores the operands its own way, so they are uploaded when it is first prepared.
        let (workload, base, loaded) = (self.clone(), context.clone(), [const { OnceLock::new() }; 3]);
        Box::new(move |context, variant| {
            let slot = &loaded[super::SUITE.variants.iter().position(|&name| name == variant).unwrap_or(0)];
            slot.get_or_init(|| workload.load_variant(&base, variant)).as_ref().map_err(Error::clone)?(
                context, variant,
            )
        })
    }

    fn load_variant(&self, context: &Context, variant: &str) -> Result<Prepare> {
        let (subject, (sources, expected)) = match variant {
            "dense" => (self.subject(variant)?, self.dense()?),
            "csr" => {
                let (pattern, offsets) = self.fine_pattern(self.op == Op::Dds)?;
                (self.csr_subject(&pattern), self.csr(&pattern, &offsets)?)
            }
            _ => {
                let b = (self.op != Op::Softmax).then_some(&self.b);
                (self.subject(variant)?, (Sources::new().with("a", &self.a).with("b", b), self.expected()))
            }
        };
        subject.load(context, &sources, vec![expected])
    }

    fn matmul_config(&self) -> Option<MatmulConfig> {
        let mode = match self.op {
            Op::Sdd => Mode::Sdd,
            Op::Dsd => Mode::Dsd,
            Op::Dds => Mode::Dds,
            Op::Softmax => return None,
        };
        Some(MatmulConfig::new(self.dtype, mode, &self.layout, self.size))
    }

    pub fn expected(&self) -> Expected {
        let Some(config) = self.matmul_config() else {
            return SparseSoftmax::blocksparse(&SoftmaxConfig::new(self.dtype, &self.layout), &self.a, None)
                .y();
        };
        let (expected, block) =
            (SparseProduct::blocksparse(&config, &self.a, &self.b).result("c"), self.layout.block());
        match self.op {
            Op::Sdd => {
                // A stride of an odd number of rows visits every row of a block, and as many blocks as it can.
                let rows = self.layout.stored_blocks() * block;
                expected
                    .sampling_rows((0..rows).step_by((rows / SAMPLED).min(block - 1) | 1).chain([rows - 1]))
            }
            Op::Dds => expected.sampling_cols(tile_edges(0..self.size, block)),
            _ => expected,
        }
    }

    /// The full product of the masked operands, or a softmax over whole rows that are −∞ where masked.
    fn dense(&self) -> Result<Problem> {
        let (a, b) = match self.op {
            Op::Sdd => (self.a.clone(), self.b.clone()),
            Op::Dsd => (self.layout.unpack(&self.a)?, self.b.clone()),
            Op::Dds => (self.a.clone(), self.layout.unpack(&self.b)?),
            Op::Softmax => {
                let masked = self.layout.unpack_over(&self.a, f64::NEG_INFINITY)?;
                let config = SoftmaxConfig::new(self.dtype, &Layout::single_block(self.size)?);
                return Ok((
                    Sources::new().with("a", &masked),
                    SparseSoftmax::blocksparse(&config, &masked, None).y(),
                ));
            }
        };
        Ok((Sources::new().with("a", &a).with("b", &b), reference::dense::product(&a, &b, false, false)))
    }

    /// The operands are put into the form that the CSR operators take outside the time: sdd gets bᵀ, and dds
    /// is computed as cᵀ = bᵀ·aᵀ.
    fn csr(&self, pattern: &Pattern, offsets: &[usize]) -> Result<Problem> {
        let (dtype, size) = (self.dtype, self.size);
        let values = |sparse: &HostTensor| {
            let (bytes, width) = (sparse.bytes(), dtype.size());
            let gathered = offsets.iter().flat_map(|offset| &bytes[offset * width..][..width]);
            HostTensor::from_bytes(dtype, &[1, offsets.len()], gathered.copied().collect())
        };
        let matrix = |dense: &HostTensor| dense.reshaped(&[1, size, size]);
        let transposed = |dense: &HostTensor| {
            HostTensor::from_rows(dtype, &[1, size, size], |col, values| {
                values.copy_from_slice(&dense.column(0..size, col))
            })
        };
        let (values, b) = match self.op {
            Op::Dsd => (values(&self.a)?, matrix(&self.b)),
            Op::Dds => (values(&self.b)?, transposed(&self.a)?),
            Op::Sdd => {
                let (a, b, nnz) = (matrix(&self.a), transposed(&self.b)?, pattern.nnz());
                let sampled = (0..nnz).step_by((nnz / SAMPLED) | 1).chain([nnz - 1]);
                let expected = SparseProduct::sddmm(pattern, &a, &b).result("values").sampling_cols(sampled);
                return Ok((Sources::new().with("a", &a).with("b", &b), expected));
            }
            Op::Softmax => {
                let values = values(&self.a)?;
                return Ok((
                    Sources::new().with("values", &values),
                    SparseSoftmax::csr(pattern, &values).y(),
                ));
            }
        };
        Ok((
            Sources::new().with("values", &values).with("b", &b),
            SparseProduct::spmm(pattern, &values, &b).result("c"),
        ))
    }

    /// The stored elements as a CSR pattern, with each one's offset in the block-sparse tensor.
    fn fine_pattern(&self, transposed: bool) -> Result<(Pattern, Vec<usize>)> {
        let nnz = self.layout.stored_blocks() * self.layout.block().pow(2);
        if nnz > i32::MAX as usize {
            return Err(Error::unsupported(format!("a CSR pattern cannot count {nnz} entries in 31 bits")));
        }
        let (mut indptr, mut indices, mut offsets) = (vec![0], with_room(nnz)?, with_room(nnz)?);
        for line in 0..self.size {
            for (index, offset) in self.layout.sparsity.elements(transposed, 0, line) {
                indices.push(index as i32);
                offsets.push(offset);
            }
            indptr.push(indices.len() as i32);
        }
        Ok((Pattern::new(self.size, &indptr, &indices)?, offsets))
    }
}
