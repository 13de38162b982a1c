//! The product of two dense matrices at the stored entries.

use serde::{Deserialize, Serialize};
use wgsparse_gpu::{
    Call, DType, Differentiable, Named, Op, Operator, Planner, Result, Tensor, TensorSpec, tensors,
};

use super::Pattern;
use super::products::{SampledProduct, SparseProduct};
use super::sizes::Sizes;

/// What an [`Sddmm`] is planned for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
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
    /// Whether to plan `Sddmm::record_backward` too.
    pub backward: bool,
}

impl SddmmConfig {
    /// One batch, forward only.
    pub fn new(dtype: DType, pattern: &Pattern, k: usize) -> Self {
        Self { dtype, pattern: pattern.clone(), k, batch: 1, backward: false }
    }

    /// `a`, `b` and `values`.
    pub fn tensors(&self) -> Vec<TensorSpec> {
        SddmmTensors::specs(self.dtype, self.sizes())
    }

    /// The tensors of the backward call, or none without `backward`: `a`, `b`, `dvalues`, `da` and `db`.
    pub fn gradients(&self) -> Vec<TensorSpec> {
        if self.backward { SddmmGradients::specs(self.dtype, self.sizes()) } else { Vec::new() }
    }

    fn sizes(&self) -> Sizes<'_> {
        Sizes { pattern: &self.pattern, batch: self.batch, k: self.k }
    }
}

tensors! {
    /// The tensors of `Sddmm::record`.
    pub struct SddmmTensors<'a>(dtype: DType, sizes: Sizes) {
        /// `[Z, M, K]`.
        pub a: &'a Tensor = TensorSpec::input(dtype, &sizes.of_rows()),
        /// `[Z, N, K]`.
        pub b: &'a Tensor = TensorSpec::input(dtype, &sizes.of_columns()),
        /// Output: `[Z, nnz]`.
        pub values: &'a Tensor = TensorSpec::output(dtype, &sizes.values()),
    }
}

tensors! {
    /// The tensors of `Sddmm::record_backward`.
    pub struct SddmmGradients<'a>(dtype: DType, sizes: Sizes) {
        /// As in the forward call.
        pub a: &'a Tensor = TensorSpec::input(dtype, &sizes.of_rows()),
        /// As in the forward call.
        pub b: &'a Tensor = TensorSpec::input(dtype, &sizes.of_columns()),
        /// The gradient of `values`.
        pub dvalues: &'a Tensor = TensorSpec::input(dtype, &sizes.values()),
        /// Output: the gradient of `a`.
        pub da: &'a Tensor = a.as_output(),
        /// Output: the gradient of `b`.
        pub db: &'a Tensor = b.as_output(),
    }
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
pub type Sddmm = Op<SddmmKernels>;

/// The kernels of an [`Sddmm`].
pub struct SddmmKernels {
    forward: SampledProduct,
    backward: Option<[SparseProduct; 2]>,
}

impl Operator for SddmmKernels {
    const NAME: &'static str = "csr-sddmm";
    type Config = SddmmConfig;
    type Tensors<'a> = SddmmTensors<'a>;

    fn dtype(config: &SddmmConfig) -> DType {
        config.dtype
    }

    fn signature(config: &SddmmConfig, _: &Named) -> Result<Vec<TensorSpec>> {
        Ok(config.tensors())
    }

    fn plan(planner: &mut Planner, config: &SddmmConfig) -> Result<Self> {
        let sizes = config.sizes();
        let names = SddmmTensors::NAMES;
        let pieces = sizes.pieces(planner, [names.values, names.a, names.b])?;
        let forward = SampledProduct::plan(planner, "sddmm", sizes, pieces)?;
        let mut gradient = |name, transposed| SparseProduct::plan(planner, name, sizes, pieces, transposed);
        let backward =
            if config.backward { Some([gradient("da", false)?, gradient("db", true)?]) } else { None };
        Ok(Self { forward, backward })
    }

    fn dispatch(
        &self,
        _: &SddmmConfig,
        call: &mut Call,
        &SddmmTensors { a, b, values }: &SddmmTensors,
    ) -> Result<()> {
        self.forward.add(call, a, b, values)
    }
}

impl Differentiable for SddmmKernels {
    type Gradients<'a> = SddmmGradients<'a>;

    fn backward_signature(config: &SddmmConfig, _: &Named) -> Result<Vec<TensorSpec>> {
        Ok(config.gradients())
    }

    fn dispatch_backward(
        &self,
        _: &SddmmConfig,
        call: &mut Call,
        &SddmmGradients { a, b, dvalues, da, db }: &SddmmGradients,
    ) -> Result<()> {
        let [of_a, of_b] = self.backward.as_ref().expect("it was planned");
        of_a.add(call, dvalues, b, da)?;
        of_b.add(call, dvalues, a, db)
    }
}
