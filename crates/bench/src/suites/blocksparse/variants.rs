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

#[derive(Clone, Copy)]
pub(super) struct Sizes {
    pub batch: usize,
    pub heads: usize,
    /// Those of the sparse tensor.
    pub rows: usize,
    pub cols: usize,
    /// The side of a product that the sparse tensor does not have.
    pub third: usize,
}

impl Sizes {
    pub fn matrices(self) -> usize {
        self.batch * self.heads
    }

    /// The rows and columns of `a`, `b` and the result.
    pub fn sides(self, op: Op) -> [[usize; 2]; 3] {
        let Self { rows, cols, third, .. } = self;
        let [m, n, k] = match op {
            Op::Sdd => [rows, cols, third],
            Op::Dsd => [rows, third, cols],
            Op::Dds => [third, cols, rows],
            Op::Softmax => return [[rows, cols]; 3],
        };
        [[m, k], [k, n], [m, n]]
    }
}

#[derive(Clone)]
pub(super) struct Workload {
    op: Op,
    dtype: DType,
    sizes: Sizes,
    /// Every head has the same blocks, so that one CSR pattern serves them all.
    pub layout: Layout,
    /// The operands as the block-sparse operator takes them. The softmax has no use for `b`.
    a: HostTensor,
    b: HostTensor,
}

/// A variant's inputs, and its true result.
type Problem = (Sources, Expected);

impl Workload {
    /// `layout` is that of one head.
    pub fn new(
        op: Op,
        dtype: DType,
        sizes: Sizes,
        layout: Layout,
        values: Values,
        seed: u32,
    ) -> Result<Self> {
        let (layout, sides) = (layout.repeated(sizes.heads)?, sizes.sides(op));
        let operand = |place: usize| {
            let dense = [sizes.batch, sizes.heads, sides[place][0], sides[place][1]];
            let shape = if op.is_sparse(place) { layout.sparse_shape(sizes.batch) } else { dense };
            values.tensor(Role::OPERANDS[place], dtype, &shape, seeds::<2>(seed)[place], 1.0)
        };
        let is_empty = |of_columns, line: usize| {
            layout.sparsity.lines(of_columns).span(line / layout.block()).is_empty()
        };
        let a = values.spoil(operand(0)?, |row, col| {
            op == Op::Sdd && is_empty(false, row % sizes.rows) || op == Op::Dds && is_empty(false, col)
        })?;
        let b = values.spoil(operand(1)?, |row, col| {
            op == Op::Sdd && is_empty(true, col) || op == Op::Dsd && is_empty(true, row % sizes.cols)
        })?;
        Ok(Self { op, dtype, sizes, layout, a, b })
    }

    pub fn work(&self) -> Work {
        let (sparsity, Sizes { batch, heads, rows, cols, third }) = (&self.layout.sparsity, self.sizes);
        let [block, batch, heads, rows, cols, third] =
            [self.layout.block(), batch, heads, rows, cols, third].map(|size| size as f64);
        let stored = sparsity.stored() as f64 * block * block;
        // Only the dense strips that meet a stored block must be read.
        let strips = |transposed| sparsity.lines(transposed).occupied() as f64 * block * third;
        let elements = match self.op {
            Op::Sdd => strips(false) + strips(true) + stored,
            Op::Dsd => stored + strips(true) + heads * rows * third,
            Op::Dds => strips(false) + stored + heads * third * cols,
            Op::Softmax => 2.0 * stored,
        };
        let flops = (self.op != Op::Softmax).then_some(2.0 * batch * stored * third);
        Work { flops, bytes: Some(batch * elements * self.dtype.size() as f64) }
    }

    pub fn subject(&self, variant: &str) -> Result<Arc<dyn Subject>> {
        let [[m, k], [_, n], _] = self.sizes.sides(self.op);
        Ok(match (variant, self.matmul_config()) {
            ("dense", Some(_)) => subject::<dense::DenseKernels>(with!(
                dense::Config::new(self.dtype, m, n, k),
                batch = vec![self.sizes.batch, self.sizes.heads]
            )),
            ("dense", None) => subject::<blocksparse::SoftmaxKernels>(self.dense_softmax_config()?),
            ("csr", _) => self.csr_subject(&self.fine_pattern(self.op == Op::Dds)?.0),
            (_, Some(config)) => subject::<blocksparse::MatmulKernels>(config),
            (_, None) => subject::<blocksparse::SoftmaxKernels>(self.softmax_config()),
        })
    }

    fn csr_subject(&self, pattern: &Pattern) -> Arc<dyn Subject> {
        let (dtype, k, batch) = (self.dtype, self.sizes.third, self.sizes.matrices());
        match self.op {
            Op::Sdd => subject::<csr::SddmmKernels>(with!(csr::SddmmConfig::new(dtype, pattern, k), batch)),
            Op::Dsd | Op::Dds => {
                subject::<csr::SpmmKernels>(with!(csr::SpmmConfig::new(dtype, pattern, k), batch))
            }
            Op::Softmax => {
                subject::<csr::SoftmaxKernels>(with!(csr::SoftmaxConfig::new(dtype, pattern), batch))
            }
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
        Some(with!(
            MatmulConfig::new(self.dtype, mode, &self.layout, self.sizes.third),
            batch = self.sizes.batch
        ))
    }

    fn softmax_config(&self) -> SoftmaxConfig {
        with!(SoftmaxConfig::new(self.dtype, &self.layout), batch = self.sizes.batch)
    }

    fn dense_softmax_config(&self) -> Result<SoftmaxConfig> {
        Ok(with!(
            SoftmaxConfig::new(self.dtype, &Layout::single_block(self.sizes.rows)?),
            batch = self.sizes.matrices()
        ))
    }

    pub fn expected(&self) -> Expected {
        let Some(config) = self.matmul_config() else {
            return SparseSoftmax::blocksparse(&self.softmax_config(), &self.a, None).y();
        };
        let (expected, block) =
            (SparseProduct::blocksparse(&config, &self.a, &self.b).result("c"), self.layout.block());
        match self.op {
            Op::Sdd => {
                // A stride of an odd number of rows visits every row of a block, and as many blocks as it can.
                let rows = self.sizes.batch * self.layout.stored_blocks() * block;
                expected
                    .sampling_rows((0..rows).step_by((rows / SAMPLED).min(block - 1) | 1).chain([rows - 1]))
            }
            Op::Dds => expected.sampling_cols(tile_edges(0..self.sizes.cols, block)),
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
                let config = self.dense_softmax_config()?;
                let masked = self.layout.unpack_over(&self.a, f64::NEG_INFINITY)?;
                let masked = masked.reshaped(&config.layout.sparse_shape(config.batch));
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
        let (dtype, matrices) = (self.dtype, self.sizes.matrices());
        let values = |sparse: &HostTensor| {
            let (bytes, width) = (sparse.bytes(), dtype.size());
            let gathered = bytes
                .chunks(offsets.len() * width)
                .flat_map(|matrix| offsets.iter().flat_map(move |offset| &matrix[offset * width..][..width]));
            HostTensor::from_bytes(dtype, &[matrices, offsets.len()], gathered.copied().collect())
        };
        let matrix = |dense: &HostTensor| dense.reshaped(&[matrices, dense.shape()[2], dense.shape()[3]]);
        let transposed = |dense: &HostTensor| {
            let (rows, cols) = (dense.shape()[2], dense.shape()[3]);
            HostTensor::from_rows(dtype, &[matrices, cols, rows], |line, values| {
                let first = line / cols * rows;
                values.copy_from_slice(&dense.column(first..first + rows, line % cols))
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

    /// The first head's stored elements as a CSR pattern, with each one's offset in the block-sparse tensor.
    fn fine_pattern(&self, transposed: bool) -> Result<(Pattern, Vec<usize>)> {
        let [lines, width] =
            if transposed { [self.sizes.cols, self.sizes.rows] } else { [self.sizes.rows, self.sizes.cols] };
        let nnz = self.layout.stored_blocks() / self.sizes.heads * self.layout.block().pow(2);
        if nnz > i32::MAX as usize {
            return Err(Error::unsupported(format!("a CSR pattern cannot count {nnz} entries in 31 bits")));
        }
        let (mut indptr, mut indices, mut offsets) = (vec![0], with_room(nnz)?, with_room(nnz)?);
        for line in 0..lines {
            for (index, offset) in self.layout.sparsity.elements(transposed, 0, line) {
                indices.push(index as i32);
                offsets.push(offset);
            }
            indptr.push(indices.len() as i32);
        }
        Ok((Pattern::new(width, &indptr, &indices)?, offsets))
    }
}
