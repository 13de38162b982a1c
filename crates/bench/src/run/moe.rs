//! `wgsparse run moe`.

use std::path::PathBuf;
use wgsparse_gpu::with;

use super::{Operation, Outputs};
use crate::resident::moe::Resident;
use wgsparse_formats::checkpoint::Checkpoint;
use wgsparse_formats::files::Inputs;
use wgsparse_gpu::host::shape::{Shaped, with_cols};
use wgsparse_gpu::{Context, Error, HostTensor, HostWeights, Result};
use wgsparse_ops::moe::{Config, Formats, Moe, Parameter, Parameters, Routing, required};
use wgsparse_reference::moe as reference;
use wgsparse_reference::moe::Layer;

#[derive(clap::Args)]
pub struct Flags {
    /// The experts that each token uses [default: 8]
    #[arg(long, value_name = "K", conflicts_with = "model")]
    top_k: Option<usize>,
    /// Divide the chosen experts' probabilities by their sum
    #[arg(long, conflicts_with = "model")]
    renormalize: bool,
    /// Take the weights and the router's rule from a Hugging Face directory or a GGUF file; only x is then an input
    #[arg(long, value_name = "PATH", requires = "layer")]
    model: Option<PathBuf>,
    /// The model's layer, counted from 0
    #[arg(long, value_name = "N", requires = "model")]
    layer: Option<usize>,
}

impl Flags {
    fn read(&self, inputs: &Inputs) -> Result<reference::Inputs> {
        let x = super::read_tokens(inputs)?;
        let (config, parameters, given) = match self.model.as_ref().zip(self.layer) {
            Some((path, layer)) => {
                let (config, parameters) = Checkpoint::open(path)?.layer(layer, x.dtype(), x.rows())?;
                (config, parameters, None)
            }
            None => {
                let given = self.read_routing(inputs)?;
                let (config, parameters) =
                    self.read_layer(inputs, &x, given.as_ref().map(|[indices, _]| indices))?;
                (config, parameters, given)
            }
        };
        config.validate()?;
        config.check_parameters(&parameters)?;
        let (indices, weights) = given.as_ref().map(|[indices, weights]| (indices, weights)).unzip();
        let sources = [("x", Some(&x)), ("indices", indices), ("weights", weights)];
        super::require_specs(&config.token_tensors(x.shape()), &sources)?;
        indices.map_or(Ok(()), |indices| check_experts(indices, config.experts))?;
        Ok(reference::Inputs { config, x, parameters, given })
    }

    /// The caller's `indices` and `weights`, where they stand in for `w_router`.
    fn read_routing(&self, inputs: &Inputs) -> Result<Option<[HostTensor; 2]>> {
        const ROUTING: [&str; 2] = ["indices", "weights"];
        if inputs.has("w_router") || !ROUTING.iter().any(|name| inputs.has(name)) {
            let unused = ROUTING.into_iter().find(|name| inputs.is_named(name));
            return unused.map_or(Ok(None), |name| {
                Err(Error::tensor(name, "is the caller's routing, which cannot be given beside `w_router`"))
            });
        }
        let indices = inputs.index("indices")?;
        let missing = || Error::tensor("weights", "missing; without `w_router`, it must weigh `indices`");
        let weights = inputs.optional_f32("weights")?.ok_or_else(missing)?;
        if self.top_k.is_some_and(|k| k != indices.cols()) {
            return Err(Error::tensor(
                "indices",
                format!("has {} experts a token, unlike --top-k", indices.cols()),
            ));
        }
        Ok(Some([indices, weights]))
    }

    fn read_layer(
        &self,
        inputs: &Inputs,
        x: &HostTensor,
        indices: Option<&HostTensor>,
    ) -> Result<(Config, Parameters<HostWeights>)> {
        use Parameter::*;
        let names = [Gate, Up, Down].into_iter().chain(indices.is_none().then_some(Router));
        let read = |parameter: Parameter| Ok((parameter, inputs.weights(parameter.name())?));
        let parameters: Parameters<_> = names.map(read).collect::<Result<_>>()?;
        let w_gate = required(&parameters, Gate)?;
        super::check_empty_block(x, w_gate.shape())?;
        let [experts, i, _] = w_gate.dims("w_gate", "[E, I, D]")?;
        let [gate, up, down] = [Gate, Up, Down].map(|parameter| parameters[&parameter].format());
        let usual = Config::new(x.dtype(), x.rows(), experts, x.cols(), i);
        let config = with!(
            usual.clone(),
            top_k = indices.map(HostTensor::cols).or(self.top_k).unwrap_or(usual.top_k),
            renormalize = self.renormalize,
            routing = if indices.is_some() { Routing::Given } else { Routing::Softmax },
            formats = Formats { gate, up, down }
        );
        Ok((config, parameters))
    }
}

fn check_experts(indices: &HostTensor, experts: usize) -> Result<()> {
    let mut entries = indices.to_i32().into_iter().enumerate();
    entries.find(|&(_, index)| !(-1..experts as i64).contains(&index.into())).map_or(Ok(()), |(at, index)| {
        let (token, slot) = (at / indices.cols(), at % indices.cols());
        let problem = format!(
            "entry [{token}, {slot}] is {index}, but must be below the {experts} experts, or -1 for none"
        );
        Err(Error::tensor("indices", problem))
    })
}

impl Operation for Flags {
    fn input_names(&self) -> &'static [&'static str] {
        match self.model {
            Some(_) => &["x"],
            None => &["x", "w_router", "w_gate", "w_up", "w_down", "indices", "weights"],
        }
    }

    fn f32_input_names(&self) -> &'static [&'static str] {
        &["weights", "indices"]
    }

    fn other_files(&self) -> Result<Vec<PathBuf>> {
        self.model.as_ref().map_or(Ok(Vec::new()), |path| Ok(Checkpoint::open(path)?.paths()))
    }

    fn run(&self, inputs: &Inputs, context: Option<&Context>) -> Result<Outputs> {
        let inputs = self.read(inputs)?;
        let Some(mut context) = context else {
            let layer = Layer::new(&inputs)?;
            let indices = layer.choose();
            let mut outputs = Outputs::evaluate(&[layer.y(&indices)])?;
            let shape = with_cols(inputs.x.shape(), inputs.config.top_k);
            outputs.tensors.push(("indices", HostTensor::from_i32(&shape, &indices)?));
            return Ok(outputs);
        };
        let moe = Moe::new(context, &inputs.config)?;
        let resident = Resident::new(&mut context, &inputs)?;
        context.submit(|encoder| moe.record_layer(encoder, &resident.tensors()))?;
        Outputs::download(context, moe.plan(), &[("y", &resident.y), ("indices", &resident.indices)])
    }
}
