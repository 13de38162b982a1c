//! `wgsparse run gelu-sparse`.

use wgsparse_formats::files::Inputs;
use wgsparse_gpu::{Context, Result};
use wgsparse_ops::gelu_sparse::{Approximate, Config, GeluSparseKernels};
use wgsparse_reference as reference;
use wgsparse_reference::Sources;

use crate::run::{Command, Job, Lookalike, Operation, Outputs};

pub const COMMANDS: &[Command] = &[Command::of::<Flags>("gelu-sparse")];

/// The sparse GELU gate of Gemma 3n: x [..., 2d] to y [..., d]
#[derive(clap::Args)]
struct Flags {
    /// How many deviations above its mean a gate is cut off
    #[arg(long, value_name = "M", default_value_t = Config::STD_MULTIPLIER, allow_hyphen_values = true)]
    std_multiplier: f32,
    /// The form of GELU; `none` is the exact one
    #[arg(long, value_name = "tanh|none", default_value_t)]
    approximate: Approximate,
}

impl Operation for Flags {
    fn input_names(&self) -> &'static [&'static str] {
        &["x"]
    }

    fn lookalikes(&self) -> &'static [Lookalike] {
        &[Lookalike::NO_GRADIENT]
    }

    fn run(&self, inputs: &Inputs, context: Option<&Context>) -> Result<Outputs> {
        let x = inputs.float("x")?;
        let mut config = Config::new(x.dtype(), x.rows(), x.cols() / 2);
        (config.std_multiplier, config.approximate) = (self.std_multiplier, self.approximate);
        let expected = reference::gelu_sparse::expected(&x, &config)?;
        Job::<GeluSparseKernels>::new(&config, Sources::new().with("x", &x))?
            .run(context, || Outputs::evaluate(&[expected]))
    }
}
