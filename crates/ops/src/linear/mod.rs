//! A linear layer, `y = x·wᵀ + bias + residual`, with plain or quantized weights, from one token to thousands.
//! It can start with RMSNorm, as the projections of a decoder do.
//!
//! ```
//! use wgsparse::linear::{Config, Linear, Residual, Tensors};
//! use wgsparse::{Context, ContextOptions, DType, HostTensor};
//!
//! let context = Context::new(&ContextOptions::with_software_fallback())?;
//! let upload = |shape: &[usize], values: &[f32]| context.upload(&HostTensor::from_f32(DType::F16, shape, values)?);
//! let x = upload(&[1, 2], &[1.0, 2.0])?;
//! let w = upload(&[3, 2], &[1.0, 0.0, 0.0, 1.0, 1.0, 1.0])?;
//! let y = upload(&[1, 3], &[10.0, 20.0, 30.0])?;
//!
//! // One token, with N = 3 and K = 2, added to what `y` holds.
//! let mut config = Config::new(DType::F16, 1, 3, 2);
//! config.residual = Residual::InPlace;
//! let linear = Linear::new(&context, &config)?;
//! let tensors = Tensors { x: &x, norm: None, w: &w, bias: None, residual: None, y: &y };
//! context.submit(|encoder| linear.record(encoder, &tensors))?;
//! assert_eq!(context.download(&y)?.to_f32(), [11.0, 22.0, 33.0]);
//! # Ok::<(), wgsparse::Error>(())
//! ```

mod config;
mod path;

pub use config::{Config, Residual, Tensors};

use std::ops::Range;
use wgsparse_gpu::{
    Call, DType, Error, Named, Op, Operator, Planner, Result, Tensor, TensorSpec, row_segments,
};

use crate::parts::groups::Matrix;
use crate::parts::norm::{Norm, check_epsilon};
use path::Path;

/// Calls of up to this many tokens have kernels of their own, in a plan for more.
const FEWER_TOKENS: [usize; 4] = [1, 8, 32, 128];
/// A dispatch starts at a multiple of this many rows of the weights: a whole panel of those, and whole chunks of `y`.
const COL_STEP: usize = 16;
/// The bindings that a dispatch has for large weights. With two, it can end at such a multiple wherever those end.
const MOST_PIECES: usize = 2;

/// A planned linear layer. One plan serves every layer of the same configuration.
pub type Linear = Op<LinearKernels>;

/// The kernels of a [`Linear`].
pub struct LinearKernels {
    /// By ascending tokens.
    paths: Vec<Path>,
    /// For the paths that leave the norm to a dispatch before them.
    norm: Option<Norm>,
    /// The bindings that they have for the weights, and the rows of weights in one row of their tensor.
    pieces: usize,
    panel_rows: usize,
}

impl Operator for LinearKernels {
    const NAME: &'static str = "linear";
    type Config = Config;
    type Tensors<'a> = Tensors<'a>;

    fn dtype(config: &Config) -> DType {
        config.dtype
    }

    fn validate(config: &Config) -> Result<()> {
        config.norm.into_iter().try_for_each(check_epsilon)?;
        if !config.scale.is_finite() {
            return Err(Error::invalid(format!("the product's scale must be finite, not {}", config.scale)));
        }
        config.format.check_cols(Tensors::NAMES.w, config.k)
    }

    fn signature(config: &Config, given: &Named) -> Result<Vec<TensorSpec>> {
        Ok(config.tensors(given.shape_up_to(Tensors::NAMES.x, config.max_tokens)?))
    }

    fn plan(planner: &mut Planner, config: &Config) -> Result<Self> {
        let Config { dtype, max_tokens, n, k, format, .. } = *config;
        planner.placement(Tensors::NAMES.x, config.input_dtype(), &[max_tokens, k])?;
        planner.placement(Tensors::NAMES.y, config.output_dtype(), &[max_tokens, n])?;
        let (stored, shape) = format.storage(dtype, &[n, k]);
        let pieces = planner.placement(Tensors::NAMES.w, stored, &shape)?.pieces().min(MOST_PIECES);
        let weights = Matrix::alone(Tensors::NAMES.w, format.packing(&[n, k]), pieces);

        let mut paths = Vec::new();
        for tokens in FEWER_TOKENS.into_iter().filter(|&tokens| tokens < max_tokens) {
            paths.push(planner.for_other_calls(|planner| Path::plan(planner, config, &weights, tokens))?);
        }
        paths.push(Path::plan(planner, config, &weights, max_tokens)?);
        let epsilon = config.norm.filter(|_| paths.iter().any(|path| !path.has_norm));
        let norm = epsilon.map(|epsilon| Norm::plan(planner, max_tokens, k, epsilon)).transpose()?;
        Ok(Self { paths, norm, pieces, panel_rows: weights.packing.map_or(1, |packing| packing.panel_rows) })
    }

    fn dispatch(&self, config: &Config, call: &mut Call, tensors: &Tensors) -> Result<()> {
        let &Tensors { x, norm, w, bias, residual, y } = tensors;
        let by_token: Vec<&Tensor> = [x, y].into_iter().chain(residual).collect();
        for tokens in row_segments(&by_token, usize::MAX) {
            let path = &self.paths[self.paths.partition_point(|path| path.most_tokens < tokens.len())];
            let [mut x, y] = [x, y].map(|tensor| tensor.row_range(tokens.clone()));
            let residual = residual.map(|residual| residual.row_range(tokens.clone()));
            if let Some((kernel, weights)) = self.norm.as_ref().zip(norm).filter(|_| !path.has_norm) {
                kernel.add(call, &x, weights)?;
                x = kernel.normed(&x);
            }
            for (cols, w) in self.split(w.storage(), config.n) {
                path.launch(call, tokens.len(), cols.len())
                    .bind_all(&Tensors { x: &x, norm, w: &w, bias, residual: residual.as_ref(), y: &y })
                    .param("n", config.n)
                    .param("scale", config.scale)
                    .param("epsilon", config.norm.unwrap_or_default())
                    .param("first_col", cols.start)
                    .add()?;
            }
        }
        Ok(())
    }
}

impl LinearKernels {
    /// Each dispatch's columns of `y`, with their rows of the weights.
    fn split(&self, w: &Tensor, n: usize) -> Vec<(Range<usize>, Tensor)> {
        let mut parts = Vec::new();
        let mut start = 0;
        while start < n {
            let rest = w.row_range(start / self.panel_rows..n / self.panel_rows);
            let room = (self.pieces * rest.rows_per_binding() - rest.first_row()) * self.panel_rows;
            // Where even one step needs more bindings, the launch reports it.
            let count = if room < n - start { (room - room % COL_STEP).max(COL_STEP) } else { room };
            let end = n.min(start + count);
            parts.push((start..end, rest.row_range(0..(end - start) / self.panel_rows)));
            start = end;
        }
        parts
    }
}
