//! A copy from one tensor to another on the GPU, such as of new keys into rows of a cache.
//!
//! It is a kernel, so it can stand between other calls in one pass. Either tensor may be a view.
//!
//! ```
//! use wgsparse::copy::{Config, TensorCopy, Tensors};
//! use wgsparse::{Context, ContextOptions, DType, HostTensor};
//!
//! let context = Context::new(&ContextOptions::with_software_fallback())?;
//! let row = context.upload(&HostTensor::from_f32(DType::Bf16, &[1, 2], &[1.0, 2.0])?)?;
//! let cache = context.zeros(DType::Bf16, &[3, 2])?;
//!
//! let copy = TensorCopy::new(&context, &Config::new(DType::Bf16))?;
//! context.submit(|encoder| copy.record(encoder, &Tensors { source: &row, destination: &cache.view_rows(1..2)? }))?;
//! assert_eq!(context.download(&cache)?.to_f32(), [0.0, 0.0, 1.0, 2.0, 0.0, 0.0]);
//! # Ok::<(), wgsparse::Error>(())
//! ```

use serde::{Deserialize, Serialize};
use wgsparse_gpu::{
    Call, DType, Kernel, Named, Op, Operator, Planner, Result, Shader, Tensor, TensorSpec, row_segments,
    tensors,
};

const THREADS: usize = 256;

/// The kernel's compile-time parameters.
#[derive(Serialize)]
struct Constants {
    threads: usize,
}

/// What a [`TensorCopy`] is planned for. One plan serves every shape.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Config {
    /// The type of both tensors. It may be i32.
    pub dtype: DType,
}

impl Config {
    /// A copy of tensors of this type.
    pub fn new(dtype: DType) -> Self {
        Self { dtype }
    }
}

tensors! {
    /// The tensors of one call. They must not share a buffer.
    pub struct Tensors<'a>(config: &Config, shape: &[usize]) {
        /// Of any shape.
        pub source: &'a Tensor = TensorSpec::input(config.dtype, shape),
        /// The output, of the same shape.
        pub destination: &'a Tensor = source.as_output(),
    }
}

/// A planned copy.
pub type TensorCopy = Op<CopyKernels>;

/// The kernel of a [`TensorCopy`].
pub struct CopyKernels(Kernel);

impl Operator for CopyKernels {
    const NAME: &'static str = "copy";
    type Config = Config;
    type Tensors<'a> = Tensors<'a>;

    /// The kernel moves bits, so one serves every type.
    fn dtype(_: &Config) -> DType {
        DType::F32
    }

    fn signature(config: &Config, given: &Named) -> Result<Vec<TensorSpec>> {
        Ok(Tensors::specs(config, given.shape(Tensors::NAMES.source)?))
    }

    fn plan(planner: &mut Planner, _: &Config) -> Result<Self> {
        planner
            .kernel(Shader::new("copy", "copy/rows.wgsl").constants(Constants { threads: THREADS }))
            .map(Self)
    }

    fn dispatch(
        &self,
        config: &Config,
        call: &mut Call,
        &Tensors { source, destination }: &Tensors,
    ) -> Result<()> {
        let chunks = source.cols().div_ceil(config.dtype.per_chunk());
        for rows in row_segments(&[source, destination], usize::MAX) {
            let [source, destination] = &[source, destination].map(|tensor| tensor.row_range(rows.clone()));
            let launch = call.launch(&self.0, (rows.len() * chunks).div_ceil(THREADS));
            launch.bind_all(&Tensors { source, destination }).param("chunks", chunks).add()?;
        }
        Ok(())
    }
}
