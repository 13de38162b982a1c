//! `wgsparse run moe`.

use std::path::PathBuf;
use wgsparse_formats::checkpoint::Checkpoint;
use wgsparse_formats::files::Inputs;
use wgsparse_formats::say;
use wgsparse_gpu::host::shape::{Shaped, with_cols};
use wgsparse_gpu::{Context, DType, Error, HostTensor, HostWeights, Result, with};
use wgsparse_ops::moe::{Config, Formats, MoeKernels, Parameter, Parameters, Routing};
use wgsparse_reference::moe::{self as reference, Layer};

use crate::run::{Command, Job, Lookalike, Operation, Outputs};
use crate::suites::tokens::{INDEX_NAMES, check_empty_block, read_tokens};

pub const COMMANDS: &[Command] = &[Command::of::<Flags>("moe")];

/// A mixture-of-experts layer: x with --model, or with w_gate, w_up, w_down and w_router or indices and weights
#[derive(clap::Args)]
struct Flags {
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
        let x = read_tokens(inputs)?;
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
        Ok(reference::Inputs { config, x, parameters, given })
    }

    /// The caller's `indices` and `weights`, where they stand in for `w_router`.
    fn read_routing(&self, inputs: &Inputs) -> Result<Option<[HostTensor; 2]>> {
        const ROUTING: [&str; 2] = ["indices", "weights"];
        if inputs.has("w_router") || !ROUTING.iter().any(|name| inputs.has(name)) {
            let unused = ROUTING.into_iter().find(|name| inputs.is_named(name));
            // An earlier run's output has `indices` alone.
            if unused.is_none() && inputs.has("weights") {
                say!("note: `indices` and `weights` are not used, since `w_router` is given");
            }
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
        let read = |parameter: Parameter| Ok((parameter, inputs.weights(parameter.name())?));
        let mut parameters: Parameters<_> = [Gate, Up, Down].into_iter().map(read).collect::<Result<_>>()?;
        if indices.is_none() {
            parameters.insert(Router, read_router(inputs, x.dtype())?.into());
        }
        let w_gate = &parameters[&Gate];
        check_empty_block(x, w_gate.shape())?;
        let [experts, i, _] = w_gate.dims("w_gate", "[E, I, D]")?;
        let [gate, up, down] = [Gate, Up, Down].map(|parameter| parameters[&parameter].format());
        let usual = Config::new(x.dtype(), x.rows(), experts, x.cols(), i);
        let mut config = with!(
            usual.clone(),
            top_k = indices.map(HostTensor::cols).or(self.top_k).unwrap_or(usual.top_k),
            renormalize = self.renormalize,
            routing = if indices.is_some() { Routing::Given } else { Routing::Softmax },
            formats = Formats { gate, up, down }
        );
        config.fit_router(&parameters);
        Ok((config, parameters))
    }
}

/// In the tokens' type if that holds it exactly, and else in f32.
fn read_router(inputs: &Inputs, dtype: DType) -> Result<HostTensor> {
    let router = inputs.required("w_router", inputs.optional_f32("w_router")?)?;
    let rounded = router.convert(dtype)?;
    Ok(if rounded.to_f32() == router.to_f32() { rounded } else { router })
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

    fn lookalikes(&self) -> &'static [Lookalike] {
        if self.model.is_some() {
            return &[Lookalike::NO_GRADIENT];
        }
        &[
            Lookalike::Optional("w_router", &["router", "router_weight"]),
            Lookalike::Optional("indices", INDEX_NAMES),
            Lookalike::Optional("weights", &["topk_weights", "routing_weights", "expert_weights"]),
            Lookalike::Unsupported(
                &[
                    "bias",
                    "router_bias",
                    "b_router",
                    "selection_bias",
                    "e_score_correction_bias",
                    "gate_bias",
                    "up_bias",
                    "down_bias",
                    "b_gate",
                    "b_up",
                    "b_down",
                    "w_shared_gate",
                    "w_shared_up",
                    "w_shared_down",
                    "w_shared_router",
                ],
                "the layer has biases and shared experts only from --model",
            ),
            Lookalike::NO_GRADIENT,
        ]
    }

    fn idle_flag(&self, inputs: &Inputs) -> Option<&'static str> {
        (self.renormalize && inputs.has("weights") && !inputs.has("w_router"))
            .then_some("--renormalize has no effect on given weights; it is for `w_router`")
    }

    fn f32_input_names(&self) -> &'static [&'static str] {
        &["weights", "indices", "w_router"]
    }

    fn other_files(&self) -> Result<Vec<PathBuf>> {
        self.model.as_ref().map_or(Ok(Vec::new()), |path| Ok(Checkpoint::open(path)?.paths()))
    }

    fn run(&self, inputs: &Inputs, context: Option<&Context>) -> Result<Outputs> {
        let inputs = self.read(inputs)?;
        let job = Job::<MoeKernels>::new(&inputs.config, inputs.sources())?;
        let given = inputs.given.as_ref().map(|[indices, _]| indices);
        given.iter().try_for_each(|indices| check_experts(indices, inputs.config.experts))?;
        let outputs = job.run(context, || {
            let layer = Layer::new(&inputs)?;
            let (indices, shape) = (layer.choose(), with_cols(inputs.x.shape(), inputs.config.top_k));
            Ok(Outputs::evaluate(&[layer.y(&indices)])?
                .with("indices", Some(HostTensor::from_i32(&shape, &indices)?)))
        });
        Ok(outputs?.with("indices", given.cloned()))
    }
}
