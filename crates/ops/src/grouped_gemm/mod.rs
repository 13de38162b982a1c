//! Grouped GEMM: one product for each expert of a mixture, over the rows that it owns.
//!
//! Group `e` owns `sizes[e]` rows from `offsets[e]`. Both stay on the GPU.
//!
//! ```
//! use wgsparse::grouped_gemm::{Config, GroupedGemm, Tensors};
//! use wgsparse::{Context, ContextOptions, DType, HostTensor};
//!
//! let context = Context::new(&ContextOptions::with_software_fallback())?;
//! let upload = |shape: &[usize], values: &[f32]| context.upload(&HostTensor::from_f32(DType::Bf16, shape, values)?);
//! let a = upload(&[3, 2], &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0])?;
//! let b = upload(&[2, 1, 2], &[1.0, 1.0, 10.0, 0.0])?;
//! let sizes = context.upload(&HostTensor::from_i32(&[2], &[2, 1])?)?;
//! let c = context.zeros(DType::Bf16, &[3, 1])?;
//!
//! // At most 3 rows in 2 groups, with N = 1 and K = 2.
//! let gemm = GroupedGemm::new(&context, &Config::new(DType::Bf16, 3, 2, 1, 2))?;
//! let tensors = Tensors { a: &a, b: &b, sizes: &sizes, offsets: None, c: &c };
//! context.submit(|encoder| gemm.record(encoder, &tensors))?;
//! assert_eq!(context.download(&c)?.to_f32(), [3.0, 7.0, 50.0]);
//! # Ok::<(), wgsparse::Error>(())
//! ```

mod config;
#[cfg(test)]
mod quantized_tests;
mod rows;
#[cfg(test)]
mod tests;
mod weights;

pub use config::{Config, Layout, Offsets, SLAB_ROWS, Schedule, host_spans};

use super::{check_rows, operator};
use rows::RowProducts;
use weights::WeightProducts;
use wgsparse_gpu::{Call, Context, DType, Error, Plan, Planner, PreparedCall, Result, Tensor, WeightTensor};

/// The tensors of one call. [`Layout`] gives the shapes of `a`, `b` and `c`.
#[derive(Clone, Copy, Debug)]
pub struct Tensors<'a> {
    /// The grouped rows.
    pub a: &'a Tensor,
    /// The weights, or for [`Layout::Tn`] and [`Layout::Tt`] the second set of grouped rows.
    pub b: &'a Tensor,
    /// `[E]`, i32: the rows of each group. Values that leave `0..M` are clamped.
    pub sizes: &'a Tensor,
    /// `[E]`, i32: each group's first row, ascending and without overlap. Given unless [`Offsets::Packed`].
    pub offsets: Option<&'a Tensor>,
    /// The output. Rows of no group are zero, and so is the matrix of an empty group.
    pub c: &'a Tensor,
}

/// [`Tensors`] whose weights may be quantized.
#[derive(Clone, Copy, Debug)]
pub struct QuantizedTensors<'a> {
    /// `[M, K]`.
    pub a: &'a Tensor,
    /// `[E, N, K]`, in the configuration's format.
    pub b: &'a WeightTensor,
    /// As [`Tensors::sizes`].
    pub sizes: &'a Tensor,
    /// As [`Tensors::offsets`].
    pub offsets: Option<&'a Tensor>,
    /// The output, `[M, N]`.
    pub c: &'a Tensor,
}

/// A planned grouped GEMM.
pub struct GroupedGemm {
    context: Context,
    config: Config,
    plan: Plan,
    kernels: Kernels,
}

enum Kernels {
    Rows(Box<RowProducts>),
    Weights(Box<WeightProducts>),
}

operator!(GroupedGemm, Config);

impl GroupedGemm {
    fn design(planner: &mut Planner, config: &Config) -> Result<Self> {
        config.validate()?;
        planner.placement("sizes", DType::I32, &[config.groups])?;
        let kernels = match config.layout {
            Layout::Nt | Layout::Nn => Kernels::Rows(Box::new(RowProducts::plan(planner, config)?)),
            Layout::Tn | Layout::Tt => Kernels::Weights(Box::new(WeightProducts::plan(planner, config)?)),
        };
        Ok(Self { context: planner.context().clone(), config: config.clone(), plan: planner.plan(), kernels })
    }

    /// Records one call.
    pub fn record(&self, encoder: &mut wgpu::CommandEncoder, tensors: &Tensors) -> Result<()> {
        self.call(tensors)?.record(encoder)
    }

    /// Validates and binds what [`record`](Self::record) would record, to be encoded many times.
    pub fn prepare(&self, tensors: &Tensors) -> Result<PreparedCall> {
        self.call(tensors).map(PreparedCall::from)
    }

    pub fn call(&self, &Tensors { a, b, sizes, offsets, c }: &Tensors) -> Result<Call> {
        self.call_quantized(&QuantizedTensors { a, b: &b.clone().into(), sizes, offsets, c })
    }

    /// Records one call on weights of any format.
    pub fn record_quantized(
        &self,
        encoder: &mut wgpu::CommandEncoder,
        tensors: &QuantizedTensors,
    ) -> Result<()> {
        self.call_quantized(tensors)?.record(encoder)
    }

    /// Validates and binds what [`record_quantized`](Self::record_quantized) would record, to be encoded many times.
    pub fn prepare_quantized(&self, tensors: &QuantizedTensors) -> Result<PreparedCall> {
        self.call_quantized(tensors).map(PreparedCall::from)
    }

    pub fn call_quantized(&self, tensors: &QuantizedTensors) -> Result<Call> {
        let (config, &QuantizedTensors { a, b, sizes, offsets, c }) = (&self.config, tensors);
        check_rows("a", a.rows(), config.max_rows)?;
        let [a_spec, b_spec, sizes_spec, offsets_spec, c_spec] = config.tensors(a.rows());
        let mut call = Call::new(&self.context);
        call.argument(&a_spec, a)?;
        call.weights(&b_spec, b)?;
        call.argument(&sizes_spec, sizes)?;
        match (offsets, config.offsets) {
            (None, Offsets::Packed) => {}
            (Some(_), Offsets::Packed) => {
                return Err(Error::tensor("offsets", "is given, but the plan is for packed groups"));
            }
            (None, _) => return Err(Error::tensor("offsets", "is missing, but the plan expects it")),
            (Some(offsets), _) => call.argument(&offsets_spec, offsets)?,
        }
        call.argument(&c_spec, c)?;
        let tensors = Tensors { a, b: &b.storage, sizes, offsets, c };
        match &self.kernels {
            Kernels::Rows(kernels) => kernels.add(&mut call, config, &tensors)?,
            Kernels::Weights(kernels) => kernels.add(&mut call, config, &tensors)?,
        }
        Ok(call)
    }
}
