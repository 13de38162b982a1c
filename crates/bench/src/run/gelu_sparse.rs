//! `wgsparse run gelu-sparse`.

use super::{Operation, Outputs};
use crate::resident::Placed;
use wgsparse_formats::files::Inputs;
use wgsparse_gpu::{Context, Result};
use wgsparse_ops::gelu_sparse::{Approximate, Config, GeluSparse, Tensors};
use wgsparse_reference as reference;

#[derive(clap::Args)]
pub struct Flags {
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

    fn run(&self, inputs: &Inputs, context: Option<&Context>) -> Result<Outputs> {
        let x = inputs.float("x")?;
        let mut config = Config::new(x.dtype(), x.rows(), x.cols() / 2);
        (config.std_multiplier, config.approximate) = (self.std_multiplier, self.approximate);
        let expected = reference::gelu_sparse::expected(&x, &config)?;
        let Some(mut context) = context else {
            return Outputs::evaluate(&[expected]);
        };
        let gate = GeluSparse::new(context, &config)?;
        let placed = Placed::new(&mut context, config.tensors(x.shape()), &[("x", Some(&x))])?;
        context.submit(|encoder| gate.record(encoder, &Tensors { x: &placed["x"], y: &placed["y"] }))?;
        Outputs::download(context, gate.plan(), &placed.outputs())
    }
}
