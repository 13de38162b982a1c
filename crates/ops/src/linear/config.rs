//! What a linear layer is planned for, and the tensors of its calls.

use serde::{Deserialize, Serialize};
use wgsparse_gpu::host::shape::with_cols;
use wgsparse_gpu::{AnyTensor, DType, Tensor, TensorSpec, WeightFormat, tensors};

/// What is added to the product besides the bias.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Residual {
    /// Nothing.
    #[default]
    None,
    /// The `residual` of each call.
    Given,
    /// What `y` holds before the call, which then gives no `residual`.
    InPlace,
}

/// The type, shapes and options of a [`Linear`](super::Linear) layer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Config {
    /// The type of plain weights, and of `x` unless there is a norm.
    pub dtype: DType,
    /// The most tokens of a call. Tiles are chosen for this many; calls of a few take kernels of their own.
    pub max_tokens: usize,
    /// The width N of `y`.
    pub n: usize,
    /// The width K of `x`.
    pub k: usize,
    /// The format of `w`.
    pub format: WeightFormat,
    /// Whether each call gives a `bias`.
    pub has_bias: bool,
    /// What else is added.
    pub residual: Residual,
    /// Whether `y`, the bias and the residual are f32, and not of `dtype`.
    pub has_f32_output: bool,
    /// The epsilon of an RMSNorm that `x` goes through first. `x` is then f32, as a residual stream is.
    pub norm: Option<f32>,
    /// A factor on the product, though not on the bias and the residual.
    pub scale: f32,
    /// Whether matrix units may round quantized weights to `dtype`, as in a MoE layer. That halves their work for many
    /// tokens. The result then has the bounds of a chain.
    pub rounds_weights: bool,
}

impl Config {
    /// Plain weights, with no bias and no residual.
    pub fn new(dtype: DType, max_tokens: usize, n: usize, k: usize) -> Self {
        let (format, residual) = Default::default();
        Self {
            dtype,
            max_tokens,
            n,
            k,
            format,
            has_bias: false,
            residual,
            has_f32_output: false,
            norm: None,
            scale: 1.0,
            rounds_weights: false,
        }
    }

    /// The type of `y`, the bias and the residual.
    pub fn output_dtype(&self) -> DType {
        if self.has_f32_output { DType::F32 } else { self.dtype }
    }

    /// The type of `x`.
    pub fn input_dtype(&self) -> DType {
        if self.norm.is_some() { DType::F32 } else { self.dtype }
    }

    /// The tensors of a call with an `x` of this shape.
    pub fn tensors(&self, x_shape: &[usize]) -> Vec<TensorSpec> {
        Tensors::specs(self, x_shape, &with_cols(x_shape, self.n))
    }
}

tensors! {
    /// The tensors of one call.
    pub struct Tensors<'a>(config: &Config, x_shape: &[usize], y_shape: &[usize]) {
        /// `[T, K]`. T may be several dimensions, or none; `y` then has the same.
        pub x: &'a Tensor = TensorSpec::input(config.input_dtype(), &with_cols(x_shape, config.k)),
        /// The norm's weights, `[K]` in f32, with [`Config::norm`] and only then.
        pub norm: Option<&'a Tensor> = config.norm.map(|_| TensorSpec::input(DType::F32, &[config.k])),
        /// `[N, K]`, as a [`Tensor`] or as a [`WeightTensor`](wgsparse_gpu::WeightTensor) in the configuration's format.
        pub w: &'a dyn AnyTensor =
            TensorSpec::input(config.dtype, &[config.n, config.k]).in_format(config.format),
        /// `[N]`, with [`Config::has_bias`] and only then.
        pub bias: Option<&'a Tensor> =
            config.has_bias.then(|| TensorSpec::input(config.output_dtype(), &[config.n])),
        /// Like `y`, with [`Residual::Given`] and only then.
        pub residual: Option<&'a Tensor> =
            (config.residual == Residual::Given).then(|| TensorSpec::input(config.output_dtype(), y_shape)),
        /// The output, `[T, N]`.
        pub y: &'a Tensor = match config.residual {
            Residual::InPlace => TensorSpec::in_out(config.output_dtype(), y_shape),
            _ => TensorSpec::output(config.output_dtype(), y_shape),
        },
    }
}
