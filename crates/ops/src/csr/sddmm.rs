//! The product of two dense matrices at the stored entries.

use super::Pattern;
use super::sampled_product::SampledProduct;
use super::sizes::Sizes;
use super::sparse_product::SparseProduct;
use crate::{checked_call, operator, planned_backward, product_gradients};
use wgsparse_gpu::{Call, Context, DType, Plan, Planner, PreparedCall, Result, Tensor, TensorSpec};

/// What an [`Sddmm`] is planned for.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SddmmConfig {
    /// The type of every tensor.
    pub dtype: DType,
    /// The stored entries of M × N.
    pub pattern: Pattern,
    /// The last dimension of the dense tensors.
    pub k: usize,
    /// Z; 1 by default.
    pub batch: usize,
    /// Whether to plan [`Sddmm::record_backward`] too.
    pub backward: bool,
}

impl SddmmConfig {
    /// One batch, forward only.
    pub fn new(dtype: DType, pattern: &Pattern, k: usize) -> Self {
        Self { dtype, pattern: pattern.clone(), k, batch: 1, backward: false }
    }

    /// `a`, `b` and `values`.
    pub fn tensors(&self) -> Vec<TensorSpec> {
        let sizes = self.sizes();
        vec![
            TensorSpec::input("a", self.dtype, &sizes.of_rows()),
            TensorSpec::input("b", self.dtype, &sizes.of_columns()),
            TensorSpec::output("values", self.dtype, &sizes.values()),
        ]
    }

    /// The tensors of the backward call, or none without `backward`: `a`, `b`, `dvalues`, `da` and `db`.
    pub fn gradients(&self) -> Vec<TensorSpec> {
        product_gradients(&self.tensors(), self.backward, ["dvalues", "da", "db"])
    }

    fn sizes(&self) -> Sizes<'_> {
        Sizes { pattern: &self.pattern, batch: self.batch, k: self.k }
    }
}

/// The tensors of [`Sddmm::record`].
#[derive(Clone, Copy, Debug)]
pub struct SddmmTensors<'a> {
    /// `[Z, M, K]`.
    pub a: &'a Tensor,
    /// `[Z, N, K]`.
    pub b: &'a Tensor,
    /// Output: `[Z, nnz]`.
    pub values: &'a Tensor,
}

/// The tensors of [`Sddmm::record_backward`].
#[derive(Clone, Copy, Debug)]
pub struct SddmmGradients<'a> {
    /// As in the forward call.
    pub a: &'a Tensor,
    /// As in the forward call.
    pub b: &'a Tensor,
    /// The gradient of `values`.
    pub dvalues: &'a Tensor,
    /// Output: the gradient of `a`.
    pub da: &'a Tensor,
    /// Output: the gradient of `b`.
    pub db: &'a Tensor,
}

/// `values[z, e] = a[z, i]·b[z, j]` for each stored entry `e` at row `i` and column `j`.
///
/// ```
/// use wgsparse::csr::{Pattern, Sddmm, SddmmConfig, SddmmTensors};
/// use wgsparse::{Context, ContextOptions, DType, HostTensor};
///
/// let context = Context::new(&ContextOptions::with_software_fallback())?;
/// let pattern = Pattern::new(2, &[0, 1, 3], &[1, 0, 1])?;
/// let sddmm = Sddmm::new(&context, &SddmmConfig::new(DType::F32, &pattern, 1))?;
///
/// let a = context.upload(&HostTensor::from_f32(DType::F32, &[1, 2, 1], &[1.0, 2.0])?)?;
/// let b = context.upload(&HostTensor::from_f32(DType::F32, &[1, 2, 1], &[3.0, 4.0])?)?;
/// let values = context.zeros(DType::F32, &[1, 3])?;
/// context.submit(|encoder| sddmm.record(encoder, &SddmmTensors { a: &a, b: &b, values: &values }))?;
/// assert_eq!(context.download(&values)?.to_f32(), [4.0, 6.0, 8.0]);
/// # Ok::<(), wgsparse::Error>(())
/// ```
pub struct Sddmm {
    context: Context,
    config: SddmmConfig,
    plan: Plan,
    forward: SampledProduct,
    backward: Option<[SparseProduct; 2]>,
}

operator!(Sddmm, SddmmConfig);

impl Sddmm {
    fn design(planner: &mut Planner, config: &SddmmConfig) -> Result<Self> {
        let sizes = config.sizes();
        let pieces = sizes.pieces(planner, ["values", "a", "b"])?;
        let forward = SampledProduct::plan(planner, "sddmm", sizes, pieces)?;
        let mut gradient = |name, transposed| SparseProduct::plan(planner, name, sizes, pieces, transposed);
        let backward =
            if config.backward { Some([gradient("da", false)?, gradient("db", true)?]) } else { None };
        Ok(Self {
            context: planner.context().clone(),
            config: config.clone(),
            plan: planner.plan(),
            forward,
            backward,
        })
    }

    /// Records the product.
    pub fn record(&self, encoder: &mut wgpu::CommandEncoder, tensors: &SddmmTensors) -> Result<()> {
        self.call(tensors)?.record(encoder)
    }

    /// Validates and binds what [`record`](Self::record) would record, to be encoded many times.
    pub fn prepare(&self, tensors: &SddmmTensors) -> Result<PreparedCall> {
        self.call(tensors).map(PreparedCall::from)
    }

    /// Records both gradients.
    pub fn record_backward(
        &self,
        encoder: &mut wgpu::CommandEncoder,
        tensors: &SddmmGradients,
    ) -> Result<()> {
        self.call_backward(tensors)?.record(encoder)
    }

    /// Validates and binds what [`record_backward`](Self::record_backward) would record, to be encoded many times.
    pub fn prepare_backward(&self, tensors: &SddmmGradients) -> Result<PreparedCall> {
        self.call_backward(tensors).map(PreparedCall::from)
    }

    pub fn call(&self, &SddmmTensors { a, b, values }: &SddmmTensors) -> Result<Call> {
        let mut call = checked_call(&self.context, &self.config.tensors(), [a, b, values])?;
        self.forward.add(&mut call, a, b, values)?;
        Ok(call)
    }

    pub fn call_backward(&self, &SddmmGradients { a, b, dvalues, da, db }: &SddmmGradients) -> Result<Call> {
        let [of_a, of_b] = planned_backward(self.backward.as_ref())?;
        let mut call = checked_call(&self.context, &self.config.gradients(), [a, b, dvalues, da, db])?;
        of_a.add(&mut call, dvalues, b, da)?;
        of_b.add(&mut call, dvalues, a, db)?;
        Ok(call)
    }
}
