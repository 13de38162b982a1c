//! `wgsparse run gelu-sparse`.

use wgsparse_gpu::Result;
use wgsparse_ops::gelu_sparse::{Approximate, Config, GeluSparseKernels, output_shape};
use wgsparse_reference as reference;
use wgsparse_reference::Sources;

use crate::run::{Command, Inputs, Job, Lookalike, Operation};

pub const COMMANDS: &[Command] = &[Command::of::<Flags>(
    "gelu-sparse",
    &[("x", "[..., 2d], each row a gate and then what it scales")],
    &[("y", "[..., d]")],
)];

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
    fn lookalikes(&self) -> &'static [Lookalike] {
        &[Lookalike::NO_GRADIENT]
    }

    fn job(&self, inputs: &dyn Inputs) -> Result<Job> {
        let x = inputs.float("x")?;
        let mut config = Config::new(x.dtype(), x.rows(), x.cols() / 2);
        (config.std_multiplier, config.approximate) = (self.std_multiplier, self.approximate);
        config.validate().and(output_shape(x.shape()))?;
        Job::new::<GeluSparseKernels>(&config, Sources::new().with_source("x", x), |config, sources| {
            Ok(vec![reference::gelu_sparse::expected(sources.tensor("x")?, config)?])
        })
    }
}
