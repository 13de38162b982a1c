//! `wgsparse run moe`.

use super::{Operation, Outputs};
use crate::files::Inputs;
use crate::moe::{Config, Moe};
use crate::reference::moe::Layer;
use crate::reference::swiglu::Block;
use crate::resident::moe::Resident;
use crate::shape::{Shaped, with_cols};
use crate::{Context, HostTensor, Result};

#[derive(clap::Args)]
pub struct Flags {
    /// The experts that each token uses
    #[arg(long, default_value_t = 8, value_name = "K")]
    top_k: usize,
    /// Divide the chosen experts' probabilities by their sum
    #[arg(long)]
    renormalize: bool,
}

impl Operation for Flags {
    fn input_names(&self) -> &'static [&'static str] {
        &["x", "w_router", "w_gate", "w_up", "w_down"]
    }

    fn run(&self, inputs: &Inputs, context: Option<&Context>) -> Result<Outputs> {
        let (block, w_router) = (super::read_block(inputs)?, inputs.float("w_router")?);
        let Block { x, w_gate, w_up, w_down } = &block;
        let (tokens, d, [experts, i, _]) = (x.rows(), x.cols(), w_gate.dims("w_gate", "[E, I, D]")?);
        w_gate.require("w_gate", x.dtype(), &[experts, i, d])?;
        w_up.require("w_up", x.dtype(), &[experts, i, d])?;
        w_down.require("w_down", x.dtype(), &[experts, d, i])?;
        w_router.require("w_router", x.dtype(), &[experts, d])?;
        let config = Config {
            top_k: self.top_k,
            renormalize: self.renormalize,
            ..Config::new(x.dtype(), tokens, experts, d, i)
        };
        config.validate()?;

        let Some(mut context) = context else {
            let layer = Layer::new(&config, &block, &w_router);
            let indices = layer.choose();
            let mut outputs = Outputs::evaluate(&[layer.y(&indices)])?;
            outputs
                .tensors
                .push(("indices", HostTensor::from_i32(&with_cols(x.shape(), config.top_k), &indices)?));
            return Ok(outputs);
        };
        let moe = Moe::new(context, &config)?;
        let resident = Resident::new(&mut context, &config, &block, &w_router)?;
        let tensors = resident.tensors();
        context.submit(|encoder| moe.record(encoder, &tensors))?;
        Outputs::download(context, moe.plan(), &[("y", tensors.y), ("indices", tensors.indices)])
    }
}
