//! `wgsparse run linear`.

use wgsparse_formats::files::Inputs;
use wgsparse_gpu::host::shape::Shaped;
use wgsparse_gpu::{Context, Error, Result, with};
use wgsparse_ops::linear::{Config, LinearKernels, Residual};
use wgsparse_reference::linear as reference;

use crate::run::{Command, Job, Lookalike, Operation, Outputs};

pub const COMMANDS: &[Command] = &[Command::of::<Flags>("linear")];

/// A linear layer with plain or quantized weights: x, w, bias?, residual? to y
#[derive(clap::Args)]
struct Flags {}

impl Operation for Flags {
    fn input_names(&self) -> &'static [&'static str] {
        &["x", "w", "bias", "residual"]
    }

    fn lookalikes(&self) -> &'static [Lookalike] {
        &[
            Lookalike::Optional("bias", &["b", "biases", "w_bias"]),
            Lookalike::Optional("residual", &["res", "resid", "skip", "shortcut"]),
            Lookalike::NO_GRADIENT,
        ]
    }

    fn run(&self, inputs: &Inputs, context: Option<&Context>) -> Result<Outputs> {
        let (x, w) = (inputs.float("x")?, inputs.weights("w")?);
        let (bias, residual) = (inputs.optional_float("bias")?, inputs.optional_float("residual")?);
        if x.shape().is_empty() {
            return Err(Error::tensor("x", "expected the shape [..., K], got a scalar"));
        }
        let config = with!(
            Config::new(x.dtype(), x.rows(), w.dims::<2>("w", "[N, K]")?[0], x.cols()),
            format = w.format(),
            has_bias = bias.is_some(),
            residual = if residual.is_some() { Residual::Given } else { Residual::None }
        );
        if w.cols() != x.cols() {
            let problem = format!("has rows of {}, but `x` has rows of {}; it is [N, K]", w.cols(), x.cols());
            return Err(Error::tensor("w", problem));
        }
        let layer = reference::Inputs { config, x, norm: None, w, bias, residual };
        Job::<LinearKernels>::new(&layer.config, layer.sources())?
            .run(context, || Outputs::evaluate(&[layer.y()]))
    }
}
