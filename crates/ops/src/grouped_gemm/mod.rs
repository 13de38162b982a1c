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
mod rows;
mod weights;

pub use config::{Config, Layout, Offsets, SLAB_ROWS, Schedule, host_spans};

use wgsparse_gpu::host::shape::rows_and_cols;
use wgsparse_gpu::{
    AnyTensor, Call, DType, Named, Op, Operator, Planner, Result, Tensor, TensorSpec, tensors,
};

use rows::RowProducts;
use weights::WeightProducts;

tensors! {
    /// The tensors of one call. [`Layout`] gives the shapes of `a`, `b` and `c`.
    pub struct Tensors<'a>(config: &Config, shapes: [Vec<usize>; 3]) {
        /// The grouped rows.
        pub a: &'a Tensor = TensorSpec::input(config.dtype, &shapes[0]),
        /// The weights, as a [`Tensor`] or as a [`WeightTensor`](wgsparse_gpu::WeightTensor) in the configuration's
        /// format. For [`Layout::Tn`] and [`Layout::Tt`] it is the second set of grouped rows.
        pub b: &'a dyn AnyTensor = TensorSpec::input(config.dtype, &shapes[1]).in_format(config.format),
        /// `[E]`, i32: the rows of each group. Values that leave `0..M` are clamped.
        pub sizes: &'a Tensor = TensorSpec::input(DType::I32, &[config.groups]),
        /// `[E]`, i32: each group's first row, ascending and without overlap. Given unless [`Offsets::Packed`].
        pub offsets: Option<&'a Tensor> = sizes.clone(),
        /// The output. Rows of no group are zero, and so is the matrix of an empty group.
        pub c: &'a Tensor = TensorSpec::output(config.dtype, &shapes[2]),
    }
}

/// A planned grouped GEMM.
pub type GroupedGemm = Op<GroupedGemmKernels>;

/// The kernels of a [`GroupedGemm`].
pub struct GroupedGemmKernels(Kernels);

enum Kernels {
    Rows(Box<RowProducts>),
    Weights(Box<WeightProducts>),
}

impl Operator for GroupedGemmKernels {
    const NAME: &'static str = "grouped-gemm";
    type Config = Config;
    type Tensors<'a> = Tensors<'a>;

    fn dtype(config: &Config) -> DType {
        config.dtype
    }

    fn validate(config: &Config) -> Result<()> {
        config.validate()
    }

    fn signature(config: &Config, given: &Named) -> Result<Vec<TensorSpec>> {
        let a = given.shape_up_to(Tensors::NAMES.a, config.max_rows)?;
        let mut specs = Vec::from(config.tensors(rows_and_cols(a).0));
        specs.retain(|spec| spec.name != Tensors::NAMES.offsets || config.offsets != Offsets::Packed);
        Ok(specs)
    }

    fn plan(planner: &mut Planner, config: &Config) -> Result<Self> {
        planner.placement(Tensors::NAMES.sizes, DType::I32, &[config.groups])?;
        let kernels = match config.layout {
            Layout::Nt | Layout::Nn => Kernels::Rows(Box::new(RowProducts::plan(planner, config)?)),
            Layout::Tn | Layout::Tt => Kernels::Weights(Box::new(WeightProducts::plan(planner, config)?)),
        };
        Ok(Self(kernels))
    }

    fn dispatch(&self, config: &Config, call: &mut Call, tensors: &Tensors) -> Result<()> {
        match &self.0 {
            Kernels::Rows(kernels) => kernels.add(call, config, tensors),
            Kernels::Weights(kernels) => kernels.add(call, config, tensors),
        }
    }
}
