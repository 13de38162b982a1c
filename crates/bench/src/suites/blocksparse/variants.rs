//! One workload, as each of the three variants computes it.

use std::sync::OnceLock;
use wgsparse_gpu::with;

use super::Op;
use crate::measure::suite::{Prepare, Trial, Work};
use crate::suites::seeds;
use wgsparse_gpu::host::memory::with_room;
use wgsparse_gpu::{Call, Context, DType, Error, HostTensor, Plan, Result, Tensor};
use wgsparse_ops::blocksparse::{Layout, MatmulConfig, Mode, SoftmaxConfig};
use wgsparse_ops::csr::Pattern;
use wgsparse_ops::{blocksparse, csr, dense};
use wgsparse_reference as reference;
use wgsparse_reference::{Expected, SparseProduct, SparseSoftmax, tile_edges};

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

/// Plans one variant on tensors that are already on the GPU.
type Variant = Box<dyn Fn(&Context) -> Result<Trial> + Send + Sync>;

/// `call` gets the inputs, and the output after them.
fn variant<Operator: Send + 'static>(
    context: &Context,
    inputs: &[&HostTensor],
    expected: Expected,
    new: impl Fn(&Context) -> Result<Operator> + Send + Sync + 'static,
    plan: fn(&Operator) -> &Plan,
    call: fn(&Operator, &[Tensor]) -> Result<Call>,
) -> Result<Variant> {
    let mut tensors = inputs.iter().map(|input| context.upload(input)).collect::<Result<Vec<_>>>()?;
    let output = context.zeros(expected.dtype(), expected.shape())?;
    tensors.push(output.clone());
    Ok(Box::new(move |context| {
        let (operator, tensors) = (new(context)?, tensors.clone());
        let plan = plan(&operator).clone();
        Ok(Trial::new(&plan, vec![(output.clone(), expected.clone())], move || call(&operator, &tensors)))
    }))
}

impl Workload {
    pub fn new(op: Op, dtype: DType, layout: Layout, seed: u32) -> Result<Self> {
        let operand = |sparse: bool, seed| {
            let shape = if sparse { layout.sparse_shape(1) } else { layout.dense_shape(1) };
            HostTensor::random(dtype, &shape, seed, 1.0)
        };
        let [a_seed, b_seed] = seeds(seed);
        let (a, b) = (operand(matches!(op, Op::Dsd | Op::Softmax), a_seed)?, operand(op == Op::Dds, b_seed)?);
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

    pub fn plan(&self, context: &Context, variant: &str) -> Result<Plan> {
        let (dtype, size) = (self.dtype, self.size);
        let softmax = |layout| blocksparse::Softmax::inspect(context, &SoftmaxConfig::new(dtype, layout));
        match (variant, self.matmul_config()) {
            ("dense", Some(_)) => dense::Dense::inspect(context, &self.dense_config()),
            ("dense", None) => softmax(&Layout::single_block(size)?),
            ("csr", _) => {
                let (pattern, _) = self.fine_pattern(self.op == Op::Dds)?;
                match self.op {
                    Op::Sdd => csr::Sddmm::inspect(context, &csr::SddmmConfig::new(dtype, &pattern, size)),
                    Op::Dsd | Op::Dds => {
                        csr::Spmm::inspect(context, &csr::SpmmConfig::new(dtype, &pattern, size))
                    }
                    Op::Softmax => csr::Softmax::inspect(context, &csr::SoftmaxConfig::new(dtype, &pattern)),
                }
            }
            (_, Some(config)) => blocksparse::Matmul::inspect(context, &config),
            (_, None) => softmax(&self.layout),
        }
    }

    pub fn load(&self, context: &Context) -> Prepare {
        // Each variant stores the operands its own way, so they are uploaded when it is first prepared.
        let (workload, loaded) = (self.clone(), [const { OnceLock::new() }; 3]);
        let base = context.clone();
        Box::new(move |context, variant| {
            let (slot, load): (_, fn(&Workload, &Context) -> Result<Variant>) = match variant {
                "dense" => (&loaded[0], Workload::dense),
                "csr" => (&loaded[1], Workload::csr),
                _ => (&loaded[2], Workload::blocksparse),
            };
            slot.get_or_init(|| load(&workload, &base)).as_ref().map_err(Error::clone)?(context)
        })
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

    fn dense_config(&self) -> dense::Config {
        with!(dense::Config::new(self.dtype, self.size, self.size, self.size), batch = vec![1, 1])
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

    fn blocksparse(&self, context: &Context) -> Result<Variant> {
        use blocksparse::{Matmul, MatmulTensors};
        let Some(config) = self.matmul_config() else {
            return softmax(context, &self.layout, &self.a);
        };
        let new = move |context: &Context| Matmul::new(context, &config);
        variant(context, &[&self.a, &self.b], self.expected(), new, Matmul::plan, |matmul, t| {
            matmul.call(&MatmulTensors { a: &t[0], b: &t[1], c: &t[2] })
        })
    }

    /// The full product of the masked operands, or a softmax over whole rows that are −∞ where masked.
    fn dense(&self, context: &Context) -> Result<Variant> {
        let (a, b) = match self.op {
            Op::Sdd => (self.a.clone(), self.b.clone()),
            Op::Dsd => (self.layout.unpack(&self.a)?, self.b.clone()),
            Op::Dds => (self.a.clone(), self.layout.unpack(&self.b)?),
            Op::Softmax => {
                let masked = self.layout.unpack_over(&self.a, f64::NEG_INFINITY)?;
                return softmax(context, &Layout::single_block(self.size)?, &masked);
            }
        };
        let config = self.dense_config();
        let new = move |context: &Context| dense::Dense::new(context, &config);
        let expected = reference::dense::product(&a, &b, false, false);
        variant(context, &[&a, &b], expected, new, dense::Dense::plan, |dense, t| {
            dense.call(&dense::Tensors { a: &t[0], b: &t[1], c: &t[2] })
        })
    }

    /// The operands are put into the form that the CSR operators take outside the time: sdd gets bᵀ, and dds
    /// is computed as cᵀ = bᵀ·aᵀ.
    fn csr(&self, context: &Context) -> Result<Variant> {
        use csr::{Sddmm, SddmmConfig, SddmmTensors, Softmax, SoftmaxTensors, Spmm, SpmmConfig, SpmmTensors};
        let (dtype, size) = (self.dtype, self.size);
        let (pattern, offsets) = self.fine_pattern(self.op == Op::Dds)?;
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
                let expected = SparseProduct::sddmm(&pattern, &a, &b).result("values").sampling_cols(sampled);
                let new =
                    move |context: &Context| Sddmm::new(context, &SddmmConfig::new(dtype, &pattern, size));
                return variant(context, &[&a, &b], expected, new, Sddmm::plan, |sddmm, t| {
                    sddmm.call(&SddmmTensors { a: &t[0], b: &t[1], values: &t[2] })
                });
            }
            Op::Softmax => {
                let values = values(&self.a)?;
                let expected = SparseSoftmax::csr(&pattern, &values).y();
                let new =
                    move |context: &Context| Softmax::new(context, &csr::SoftmaxConfig::new(dtype, &pattern));
                return variant(context, &[&values], expected, new, Softmax::plan, |softmax, t| {
                    softmax.call(&SoftmaxTensors { values: &t[0], y: &t[1] })
                });
            }
        };
        let expected = SparseProduct::spmm(&pattern, &values, &b).result("c");
        let new = move |context: &Context| Spmm::new(context, &SpmmConfig::new(dtype, &pattern, size));
        variant(context, &[&values, &b], expected, new, Spmm::plan, |spmm, t| {
            spmm.call(&SpmmTensors { values: &t[0], b: &t[1], c: &t[2] })
        })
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

fn softmax(context: &Context, layout: &Layout, a: &HostTensor) -> Result<Variant> {
    use blocksparse::{Softmax, SoftmaxTensors};
    let config = SoftmaxConfig::new(a.dtype(), layout);
    let expected = SparseSoftmax::blocksparse(&config, a, None).y();
    let new = move |context: &Context| Softmax::new(context, &config);
    variant(context, &[a], expected, new, Softmax::plan, |softmax, t| {
        softmax.call(&SoftmaxTensors { a: &t[0], rel: None, y: &t[1] })
    })
}
