//! A model's embedding: the rows of a plain or quantized table, by token ids that are on the GPU.
//!
//! ```
//! use wgsparse::embedding::{Config, Embedding, Tensors};
//! use wgsparse::{Context, ContextOptions, DType, HostTensor};
//!
//! let context = Context::new(&ContextOptions::with_software_fallback())?;
//! let table = context.upload(&HostTensor::from_f32(DType::F16, &[3, 1], &[10.0, 20.0, 30.0])?)?;
//! let ids = context.upload(&HostTensor::from_i32(&[2], &[2, 0])?)?;
//! let y = context.zeros(DType::F32, &[2, 1])?;
//!
//! let embedding = Embedding::new(&context, &Config::new(DType::F16, 3, 1))?;
//! context.submit(|encoder| embedding.record(encoder, &Tensors { ids: &ids, table: &table, y: &y }))?;
//! assert_eq!(context.download(&y)?.to_f32(), [30.0, 10.0]);
//! # Ok::<(), wgsparse::Error>(())
//! ```

use serde::{Deserialize, Serialize};
use wgsparse_gpu::{
    AnyTensor, Call, DType, Error, Kernel, Named, Op, Operator, Planner, Result, Shader, Tensor, TensorSpec,
    WeightFormat, row_segments, tensors,
};

use crate::parts::groups::Matrix;

const THREADS: usize = 256;

/// What an [`Embedding`] is planned for. One plan serves any number of tokens.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Config {
    /// The type of a plain table.
    pub dtype: DType,
    /// The rows V of the table.
    pub vocabulary: usize,
    /// The width D of a row.
    pub d: usize,
    /// The format of the table.
    pub format: WeightFormat,
    /// A factor on every row.
    pub scale: f32,
}

impl Config {
    /// A plain table, and no factor.
    pub fn new(dtype: DType, vocabulary: usize, d: usize) -> Self {
        Self { dtype, vocabulary, d, format: WeightFormat::Plain, scale: 1.0 }
    }
}

tensors! {
    /// The tensors of one call.
    pub struct Tensors<'a>(config: &Config, ids_shape: &[usize]) {
        /// `[T]` in i32, or `[T, 1]`, of which any rows can be a view. An id is clamped to the table.
        pub ids: &'a Tensor = TensorSpec::input(DType::I32, ids_shape),
        /// `[V, D]`, in the configuration's format.
        pub table: &'a dyn AnyTensor =
            TensorSpec::input(config.dtype, &[config.vocabulary, config.d]).in_format(config.format),
        /// The output, `[T, D]`. It is f32, as a residual stream is.
        pub y: &'a Tensor = TensorSpec::output(DType::F32, &[ids_shape[0], config.d]),
    }
}

/// A planned embedding.
pub type Embedding = Op<EmbeddingKernels>;

/// The kernel of an [`Embedding`].
pub struct EmbeddingKernels {
    kernel: Kernel,
    /// The rows of the table in one row of its tensor.
    panel_rows: usize,
}

#[derive(Serialize)]
struct Constants {
    threads: usize,
    weights: [Matrix; 1],
}

impl Operator for EmbeddingKernels {
    const NAME: &'static str = "embedding";
    type Config = Config;
    type Tensors<'a> = Tensors<'a>;

    fn dtype(config: &Config) -> DType {
        config.dtype
    }

    fn validate(&Config { vocabulary, d, format, scale, .. }: &Config) -> Result<()> {
        if vocabulary == 0 {
            return Err(Error::invalid("an embedding needs a vocabulary of one token or more"));
        }
        if !scale.is_finite() {
            return Err(Error::invalid(format!("the embedding's scale must be finite, not {scale}")));
        }
        format.check_cols(Tensors::NAMES.table, d)
    }

    fn signature(config: &Config, given: &Named) -> Result<Vec<TensorSpec>> {
        match given.shape(Tensors::NAMES.ids)? {
            shape @ ([_] | [_, 1]) => Ok(Tensors::specs(config, shape)),
            shape => Err(Error::tensor(
                Tensors::NAMES.ids,
                format!("expected the shape [T] or [T, 1], got {shape:?}"),
            )),
        }
    }

    fn plan(planner: &mut Planner, &Config { vocabulary, d, format, scale, .. }: &Config) -> Result<Self> {
        let packing = format.packing(&[vocabulary, d]);
        let shader = Shader::new("embedding", "embedding/rows.wgsl")
            .constants(Constants {
                threads: THREADS,
                weights: [Matrix::alone(Tensors::NAMES.table, packing, 1)],
            })
            .param("d", d)
            .param("vocabulary", vocabulary)
            .param("scale", scale);
        let panel_rows = packing.map_or(1, |packing| packing.panel_rows);
        Ok(Self { kernel: planner.kernel(shader)?, panel_rows })
    }

    fn dispatch(&self, config: &Config, call: &mut Call, &Tensors { ids, table, y }: &Tensors) -> Result<()> {
        for tokens in row_segments(&[y], usize::MAX) {
            let y = &y.row_range(tokens.clone());
            // A table may span more bindings than a kernel has, so each piece gets a dispatch.
            for panels in row_segments(&[table.storage()], usize::MAX) {
                call.launch(&self.kernel, (tokens.len() * config.d.div_ceil(8)).div_ceil(THREADS))
                    .bind_all(&Tensors { ids, table: &table.storage().row_range(panels.clone()), y })
                    .param("first_token", tokens.start)
                    .param("first_row", panels.start * self.panel_rows)
                    .param("rows", panels.len() * self.panel_rows)
                    .add()?;
            }
        }
        Ok(())
    }
}
