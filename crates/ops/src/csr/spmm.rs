//! The product of a CSR matrix and a dense one.

use super::Pattern;
use super::sampled_product::SampledProduct;
use super::sizes::Sizes;
use super::sparse_product::SparseProduct;
use crate::{checked_call, operator, planned_backward, product_gradients};
use wgsparse_gpu::{Call, Context, DType, Plan, Planner, PreparedCall, Result, Tensor, TensorSpec};

/// What an [`Spmm`] is planned for.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SpmmConfig {
    /// The type of every tensor.
    pub dtype: DType,
    /// The stored entries of M × N.
    pub pattern: Pattern,
    /// The last dimension of the dense tensors.
    pub k: usize,
    /// Z; 1 by default.
    pub batch: usize,
    /// Whether to plan [`Spmm::record_backward`] too.
    pub backward: bool,
}

impl SpmmConfig {
    /// One batch, forward only.
    pub fn new(dtype: DType, pattern: &Pattern, k: usize) -> Self {
        Self { dtype, pattern: pattern.clone(), k, batch: 1, backward: false }
    }

    /// `values`, `b` and `c`.
    pub fn tensors(&self) -> Vec<TensorSpec> {
        let sizes = self.sizes();
        vec![
            TensorSpec::input("values", self.dtype, &sizes.values()),
            TensorSpec::input("b", self.dtype, &sizes.of_columns()),
            TensorSpec::output("c", self.dtype, &sizes.of_rows()),
        ]
    }

    /// The tensors of the backward call, or none without `backward`: `values`, `b`, `dc`, `dvalues` and `db`.
    pub fn gradients(&self) -> Vec<TensorSpec> {
        product_gradients(&self.tensors(), self.backward, ["dc", "dvalues", "db"])
    }

    fn sizes(&self) -> Sizes<'_> {
        Sizes { pattern: &self.pattern, batch: self.batch, k: self.k }
    }
}

/// The tensors of [`Spmm::record`].
#[derive(Clone, Copy, Debug)]
pub struct SpmmTensors<'a> {
    /// `[Z, nnz]`.
    pub values: &'a Tensor,
    /// `[Z, N, K]`.
    pub b: &'a Tensor,
    /// Output: `[Z, M, K]`.
    pub c: &'a Tensor,
}

/// The tensors of [`Spmm::record_backward`].
#[derive(Clone, Copy, Debug)]
pub struct SpmmGradients<'a> {
    /// As in the forward call.
    pub values: &'a Tensor,
    /// As in the forward call.
    pub b: &'a Tensor,
    /// The gradient of `c`.
    pub dc: &'a Tensor,
    /// Output: the gradient of `values`.
    pub dvalues: &'a Tensor,
    /// Output: the gradient of `b`.
    pub db: &'a Tensor,
}

/// `c[z, i] = Σ values[z, e]·b[z, j]` over the stored entries `e` of row `i`, each at its column `j`.
///
/// ```
/// use wgsparse::csr::{Pattern, Spmm, SpmmConfig, SpmmTensors};
/// use wgsparse::{Context, ContextOptions, DType, HostTensor};
///
/// let context = Context::new(&ContextOptions::with_software_fallback())?;
/// let pattern = Pattern::new(2, &[0, 1, 3], &[1, 0, 1])?;
/// let spmm = Spmm::new(&context, &SpmmConfig::new(DType::F32, &pattern, 1))?;
///
/// let values = context.upload(&HostTensor::from_f32(DType::F32, &[1, 3], &[1.0, 2.0, 3.0])?)?;
/// let b = context.upload(&HostTensor::from_f32(DType::F32, &[1, 2, 1], &[10.0, 1.0])?)?;
/// let c = context.zeros(DType::F32, &[1, 2, 1])?;
/// context.submit(|encoder| spmm.record(encoder, &SpmmTensors { values: &values, b: &b, c: &c }))?;
/// assert_eq!(context.download(&c)?.to_f32(), [1.0, 23.0]);
/// # Ok::<(), wgsparse::Error>(())
/// ```
pub struct Spmm {
    context: Context,
    config: SpmmConfig,
    plan: Plan,
    forward: SparseProduct,
    backward: Option<(SampledProduct, SparseProduct)>,
}

operator!(Spmm, SpmmConfig);

impl Spmm {
    fn design(planner: &mut Planner, config: &SpmmConfig) -> Result<Self> {
        let sizes = config.sizes();
        let pieces = sizes.pieces(planner, ["values", "c", "b"])?;
        let forward = SparseProduct::plan(planner, "spmm", sizes, pieces, false)?;
        let mut backward = None;
        if config.backward {
            let of_values = SampledProduct::plan(planner, "dvalues", sizes, pieces)?;
            backward = Some((of_values, SparseProduct::plan(planner, "db", sizes, pieces, true)?));
        }
        Ok(Self {
            context: planner.context().clone(),
            config: config.clone(),
            plan: planner.plan(),
            forward,
            backward,
        })
    }

    /// Records the product.
    pub fn record(&self, encoder: &mut wgpu::CommandEncoder, tensors: &SpmmTensors) -> Result<()> {
        self.call(tensors)?.record(encoder)
    }

    /// Validates and binds what [`record`](Self::record) would record, to be encoded many times.
    pub fn prepare(&self, tensors: &SpmmTensors) -> Result<PreparedCall> {
        self.call(tensors).map(PreparedCall::from)
    }

    /// Records both gradients.
    pub fn record_backward(&self, encoder: &mut wgpu::CommandEncoder, tensors: &SpmmGradients) -> Result<()> {
        self.call_backward(tensors)?.record(encoder)
    }

    /// Validates and binds what [`record_backward`](Self::record_backward) would record, to be encoded many times.
    pub fn prepare_backward(&self, tensors: &SpmmGradients) -> Result<PreparedCall> {
        self.call_backward(tensors).map(PreparedCall::from)
    }

    pub fn call(&self, &SpmmTensors { values, b, c }: &SpmmTensors) -> Result<Call> {
        let mut call = checked_call(&self.context, &self.config.tensors(), [values, b, c])?;
        self.forward.add(&mut call, values, b, c)?;
        Ok(call)
    }

    pub fn call_backward(
        &self,
        &SpmmGradients { values, b, dc, dvalues, db }: &SpmmGradients,
    ) -> Result<Call> {
        let (of_values, of_b) = planned_backward(self.backward.as_ref())?;
        let mut call = checked_call(&self.context, &self.config.gradients(), [values, b, dc, dvalues, db])?;
        of_values.add(&mut call, dc, b, dvalues)?;
        of_b.add(&mut call, values, dc, db)?;
        Ok(call)
    }
}
