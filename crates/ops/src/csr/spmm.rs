//! The product of a CSR matrix and a dense one.

use serde::{Deserialize, Serialize};
use wgsparse_gpu::{
    Call, DType, Differentiable, Named, Op, Operator, Planner, Result, Tensor, TensorSpec, tensors,
};

use super::Pattern;
use super::products::{SampledProduct, SparseProduct};
use super::sizes::Sizes;

/// What an [`Spmm`] is planned for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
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
    /// Whether to plan `Spmm::record_backward` too.
    pub backward: bool,
}

impl SpmmConfig {
    /// One batch, forward only.
    pub fn new(dtype: DType, pattern: &Pattern, k: usize) -> Self {
        Self { dtype, pattern: pattern.clone(), k, batch: 1, backward: false }
    }

    /// `values`, `b` and `c`.
    pub fn tensors(&self) -> Vec<TensorSpec> {
        SpmmTensors::specs(self.dtype, self.sizes())
    }

    /// The tensors of the backward call, or none without `backward`: `values`, `b`, `dc`, `dvalues` and `db`.
    pub fn gradients(&self) -> Vec<TensorSpec> {
        if self.backward { SpmmGradients::specs(self.dtype, self.sizes()) } else { Vec::new() }
    }

    fn sizes(&self) -> Sizes<'_> {
        Sizes { pattern: &self.pattern, batch: self.batch, k: self.k }
    }
}

tensors! {
    /// The tensors of `Spmm::record`.
    pub struct SpmmTensors<'a>(dtype: DType, sizes: Sizes) {
        /// `[Z, nnz]`.
        pub values: &'a Tensor = TensorSpec::input(dtype, &sizes.values()),
        /// `[Z, N, K]`.
        pub b: &'a Tensor = TensorSpec::input(dtype, &sizes.of_columns()),
        /// Output: `[Z, M, K]`.
        pub c: &'a Tensor = TensorSpec::output(dtype, &sizes.of_rows()),
    }
}

tensors! {
    /// The tensors of `Spmm::record_backward`.
    pub struct SpmmGradients<'a>(dtype: DType, sizes: Sizes) {
        /// As in the forward call.
        pub values: &'a Tensor = TensorSpec::input(dtype, &sizes.values()),
        /// As in the forward call.
        pub b: &'a Tensor = TensorSpec::input(dtype, &sizes.of_columns()),
        /// The gradient of `c`.
        pub dc: &'a Tensor = TensorSpec::input(dtype, &sizes.of_rows()),
        /// Output: the gradient of `values`.
        pub dvalues: &'a Tensor = values.as_output(),
        /// Output: the gradient of `b`.
        pub db: &'a Tensor = b.as_output(),
    }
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
pub type Spmm = Op<SpmmKernels>;

/// The kernels of an [`Spmm`].
pub struct SpmmKernels {
    forward: SparseProduct,
    backward: Option<(SampledProduct, SparseProduct)>,
}

impl Operator for SpmmKernels {
    const NAME: &'static str = "csr-spmm";
    type Config = SpmmConfig;
    type Tensors<'a> = SpmmTensors<'a>;

    fn dtype(config: &SpmmConfig) -> DType {
        config.dtype
    }

    fn signature(config: &SpmmConfig, _: &Named) -> Result<Vec<TensorSpec>> {
        Ok(config.tensors())
    }

    fn plan(planner: &mut Planner, config: &SpmmConfig) -> Result<Self> {
        let sizes = config.sizes();
        let names = SpmmTensors::NAMES;
        let pieces = sizes.pieces(planner, [names.values, names.c, names.b])?;
        let forward = SparseProduct::plan(planner, "spmm", sizes, pieces, false)?;
        let mut backward = None;
        if config.backward {
            let of_values = SampledProduct::plan(planner, "dvalues", sizes, pieces)?;
            backward = Some((of_values, SparseProduct::plan(planner, "db", sizes, pieces, true)?));
        }
        Ok(Self { forward, backward })
    }

    fn dispatch(
        &self,
        _: &SpmmConfig,
        call: &mut Call,
        &SpmmTensors { values, b, c }: &SpmmTensors,
    ) -> Result<()> {
        self.forward.add(call, values, b, c)
    }
}

impl Differentiable for SpmmKernels {
    type Gradients<'a> = SpmmGradients<'a>;

    fn backward_signature(config: &SpmmConfig, _: &Named) -> Result<Vec<TensorSpec>> {
        Ok(config.gradients())
    }

    fn dispatch_backward(
        &self,
        _: &SpmmConfig,
        call: &mut Call,
        &SpmmGradients { values, b, dc, dvalues, db }: &SpmmGradients,
    ) -> Result<()> {
        let (of_values, of_b) = self.backward.as_ref().expect("it was planned");
        of_values.add(call, dc, b, dvalues)?;
        of_b.add(call, values, dc, db)
    }
}
