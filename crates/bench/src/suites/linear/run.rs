//! `wgsparse run linear`.

use wgsparse_gpu::host::shape::Shaped;
use wgsparse_gpu::{Error, Result, with};
use wgsparse_ops::linear::{Config, LinearKernels, Residual};
use wgsparse_reference::{Sources, linear as reference};

use crate::run::{Command, Inputs, Job, Kind, Lookalike, Operation};

pub const COMMANDS: &[Command] = &[Command::of::<Flags>(
    "linear",
    &[("x", "[..., K]"), ("w", "[N, K], plain or quantized"), ("bias?", "[N]"), ("residual?", "like y")],
    &[("y", "[..., N]")],
)];

/// A linear layer with plain or quantized weights: x, w, bias?, residual? to y
#[derive(clap::Args)]
struct Flags {}

impl Operation for Flags {
    fn lookalikes(&self) -> &'static [Lookalike] {
        &[
            Lookalike::Optional("bias", &["b", "biases", "w_bias"]),
            Lookalike::Optional("residual", &["res", "resid", "skip", "shortcut"]),
            Lookalike::NO_GRADIENT,
        ]
    }

    fn job(&self, inputs: &dyn Inputs) -> Result<Job> {
        let (x, w) = (inputs.float("x")?, inputs.read("w", Kind::Weights)?);
        let (bias, residual) =
            (inputs.optional("bias", Kind::Float)?, inputs.optional("residual", Kind::Float)?);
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
        let sources = Sources::new().with_source("x", x).with_source("w", w).with_source("bias", bias);
        Job::new::<LinearKernels>(&config, sources.with_source("residual", residual), |config, sources| {
            let (x, w) = (sources.tensor("x")?.clone(), sources.weights("w")?);
            let [bias, residual] = ["bias", "residual"].map(|name| sources.optional(name).cloned());
            Ok(vec![reference::Inputs { config: config.clone(), x, norm: None, w, bias, residual }.y()])
        })
    }
}
